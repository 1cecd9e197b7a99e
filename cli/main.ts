#!/usr/bin/env -S node --
// Without the `--`, Node takes Berth's --env-file for its own, and obeys a NODE_OPTIONS that was meant for a container.
import { run } from './program.ts';

// Node keeps quiet about what a library in node_modules still uses, but not about one in the bundle.
process.noDeprecation = true;

// A unit file or a script that passes an unset variable on leaves it empty, which must not count as a value.
for (const [name, value] of Object.entries(process.env)) {
  if (name.startsWith('BERTH_') && value === '') delete process.env[name];
}

// Exits outright, or an agent that was stopped while it tried to join would go on trying.
process.exit(await run(process.argv.slice(2), process));
