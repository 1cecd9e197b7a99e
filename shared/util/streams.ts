import type { Readable } from 'node:stream';

/**
 * Reads a whole stream, or returns undefined as soon as it passes the limit, so that an endless stream is refused too.
 */
export async function readAtMost(stream: Readable, limitBytes: number): Promise<Buffer | undefined> {
  const chunks: Buffer[] = [];
  let sizeBytes = 0;
  for await (const chunk of stream) {
    sizeBytes += chunk.length;
    if (sizeBytes > limitBytes) return undefined;
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

/**
 * Parses one JSON value from each line that isn't empty. `node:readline` won't do: newer releases of Node also end a
 * line at U+2028 and U+2029, which JSON allows inside a string.
 */
export async function* jsonLines<Value>(stream: Readable): AsyncGenerator<Value> {
  let rest = '';
  for await (const text of stream.setEncoding('utf8') as AsyncIterable<string>) {
    const lines = text.split('\n');
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? '';
    for (const line of lines) if (line) yield JSON.parse(line);
  }
  if (rest) yield JSON.parse(rest);
}
