// Reads the file of `plan --nodes`, and reports a syntax error by line and column.
import { InputError, messageOf } from '../../shared/util/errors.ts';
import { displayPath, readText } from '../compose/index.ts';

/** Enough for 5,000 nodes as `node ls --json` prints them, at 12 KiB each. */
const MAX_FILE_BYTES = 64 * 1024 * 1024;

function syntaxError(text: string): string | undefined {
  try {
    JSON.parse(text);
    return undefined;
  } catch (error) {
    return messageOf(error);
  }
}

/** Finds an unexpected token by bisection, because `JSON.parse` gives no position for that error. */
function findUnexpected(text: string): number {
  let [clean, faulty] = [0, text.length];
  while (faulty - clean > 1) {
    const middle = (clean + faulty) >> 1;
    if (syntaxError(text.slice(0, middle))?.startsWith('Unexpected token')) faulty = middle;
    else clean = middle;
  }
  return clean;
}

function describe(text: string, message: string): string {
  const [, stated, position] = /^([^"]*?)(?: in JSON)? at position (\d+)/.exec(message) ?? [];
  const endsEarly = message.startsWith('Unexpected end');
  const offset = position ? Number(position) : endsEarly ? text.length : findUnexpected(text);
  const lines = text.slice(0, offset).split('\n');
  const cause = stated ?? (endsEarly ? 'it ends too early' : `unexpected ${JSON.stringify(text.charAt(offset))}`);
  return `${lines.length}:${(lines.at(-1)?.length ?? 0) + 1}: not valid JSON: ${cause}`;
}

/** Returns the parsed JSON, and as `file` the name that messages use for it. */
export async function readNodesFile(path: string): Promise<{ file: string; nodes: unknown }> {
  const file = displayPath(path, process.cwd());
  const text = await readText(path, MAX_FILE_BYTES, (reason) => {
    throw new InputError(`can't read ${file}: ${reason}`);
  });
  try {
    return { file, nodes: JSON.parse(text) };
  } catch (error) {
    throw new InputError(`${file}:${describe(text, messageOf(error))}`);
  }
}
