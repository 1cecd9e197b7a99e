import type { Readable } from 'node:stream';

/** Nothing if there is more. It reads no further then, so a pipe or a peer that never ends is refused too. */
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
 * One JSON value a line, of which empty ones are skipped. Not `node:readline`: in newer releases of Node that also ends
 * a line at U+2028 and U+2029, which JSON leaves as they are inside a text.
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
