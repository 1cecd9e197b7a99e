import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { isAbsolute, relative } from 'node:path';
import { InputError } from '../../../shared/util/errors.ts';
import { whyUnreadable } from '../../../shared/util/fs.ts';
import { formatBytes } from '../../../shared/util/quantity.ts';
import { readAtMost } from '../../../shared/util/streams.ts';
import { printable } from '../../output/text.ts';
import type { Context } from '../context.ts';
import { LIMITS } from '../limits.ts';
import { Node } from '../tree.ts';

export const STDIN = '-';

export interface Source {
  /** The file's name as messages show it. */
  file: string;
  text: string;
}

/** Even an empty file costs this much of the budget, which limits how many files a project can open. */
const FILE_COST_BYTES = 4096;

export async function isFile(path: string): Promise<boolean> {
  const found = await stat(path).catch(() => undefined);
  return found !== undefined && !found.isDirectory();
}

export function displayPath(path: string, cwd: string): string {
  if (path === STDIN) return '(standard input)';
  const inside = relative(cwd, path);
  return printable(inside === '' || inside.startsWith('..') || isAbsolute(inside) ? path : inside);
}

export async function readText(path: string, limitBytes: number, refuse: (reason: string) => never): Promise<string> {
  try {
    const bytes = await readAtMost(path === STDIN ? process.stdin : createReadStream(path), limitBytes);
    if (bytes) return new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch (error) {
    return refuse(whyUnreadable(error));
  }
  return refuse(`it is larger than the limit of ${formatBytes(limitBytes)}`);
}

/** Reads one of the project's text files. An error points at `namedBy`, the value that named the file. */
export async function readSource(path: string, context: Context, namedBy?: Node): Promise<Source> {
  const file = displayPath(path, context.cwd);
  const text = await readText(path, LIMITS.fileBytes, (reason) => {
    if (namedBy) namedBy.fail(`can't read ${namedBy.origin.interpolated ? 'the file' : file}: ${reason}`);
    throw new InputError(`can't read ${file}: ${reason}`);
  });
  const blamed = namedBy ?? new Node(null, { at: { file, line: 1, column: 1 }, path: '' });
  context.budget.spend(blamed, 0, Math.max(text.length, FILE_COST_BYTES));
  return { file, text: text.replace(/\r\n?/g, '\n') };
}
