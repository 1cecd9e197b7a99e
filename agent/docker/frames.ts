const HEADER_BYTES = 8;
const STDERR = 2;
const ENGINE_ERROR = 3;

export interface Frame {
  source: 'stdout' | 'stderr';
  bytes: Buffer;
}

/** Reads a stream in which the engine has mixed stdout and stderr. It reads on only when asked, which is the back-pressure. */
export async function* frames(stream: AsyncIterable<Buffer>): AsyncGenerator<Frame[]> {
  let rest: Buffer = Buffer.alloc(0);
  for await (const chunk of stream) {
    rest = Buffer.concat([rest, chunk]);
    const whole: Frame[] = [];
    while (rest.length >= HEADER_BYTES) {
      const end = HEADER_BYTES + rest.readUInt32BE(4);
      if (rest.length < end) break;
      const bytes = rest.subarray(HEADER_BYTES, end);
      if (rest[0] === ENGINE_ERROR) {
        yield whole;
        throw new Error(bytes.toString().trim());
      }
      whole.push({ source: rest[0] === STDERR ? 'stderr' : 'stdout', bytes });
      rest = rest.subarray(end);
    }
    yield whole;
  }
}
