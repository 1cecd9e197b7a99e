// The rest of `npm run build`, after the compiler.
import { chmod } from 'node:fs/promises';
import { join } from 'node:path';
import { ROOT } from '../checkout.ts';
import { buildDashboard } from './dashboard.ts';
import { buildSchema } from './schema.ts';

await Promise.all([buildDashboard(), buildSchema()]);
await chmod(join(ROOT, 'dist/cli/main.js'), 0o755);
