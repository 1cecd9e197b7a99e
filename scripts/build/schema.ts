import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { COMPOSE_JSON_SCHEMA } from '../../cli/compose/schema/file.ts';
import { ROOT } from '../checkout.ts';

/** Editors are pointed at this path in the installed package, so it stays. */
export async function buildSchema(): Promise<void> {
  await writeFile(join(ROOT, 'dist/cli/compose.schema.json'), `${JSON.stringify(COMPOSE_JSON_SCHEMA)}\n`);
}
