import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import type { Command } from './process.ts';

/** The top of the checkout, from the source and from dist/ alike. */
export const ROOT = dirname(createRequire(import.meta.url).resolve('#package'));

export const HELLO_FILE = join(ROOT, 'examples/hello/compose.yaml');

/** The command line of `berth`, as built in the checkout or package at `build`. */
export function berthCommand(args: readonly string[], build = ROOT): Command {
  const { bin } = JSON.parse(readFileSync(join(build, 'package.json'), 'utf8')) as { bin: { berth: string } };
  return [process.execPath, join(build, bin.berth), ...args];
}
