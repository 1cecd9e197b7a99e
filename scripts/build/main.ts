// The rest of `npm run build`, after the compiler.

import { chmod } from 'node:fs/promises';
import { join } from 'node:path';
import { ROOT } from '../checkout.ts';
import { buildBundle } from './bundle.ts';
import { buildDashboard } from './dashboard.ts';
import { buildJoinScript } from './join-script.ts';
import { buildSchema } from './schema.ts';

await Promise.all([buildBundle(), buildDashboard(), buildJoinScript(), buildSchema()]);
await chmod(join(ROOT, 'dist/cli/main.js'), 0o755);
