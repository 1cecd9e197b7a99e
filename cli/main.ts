#!/usr/bin/env -S node --
// Without the `--`, Node takes Berth's --env-file for its own, and obeys a NODE_OPTIONS that was meant for a container.
import { run } from './program.ts';

// Node hides deprecation warnings for libraries in node_modules, but would show them for the bundled ones.
process.noDeprecation = true;

// A unit file or a script that passes on an unset variable leaves it empty. Treat an empty variable as unset.
for (const [name, value] of Object.entries(process.env)) {
  if (name.startsWith('BERTH_') && value === '') delete process.env[name];
}

// Exit explicitly, or an agent that was stopped while trying to join would keep trying.
process.exit(await run(process.argv.slice(2), process));
