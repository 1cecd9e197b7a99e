// Reads what containers print: the engine's multiplexed stream, and its timestamped log.
import { StringDecoder } from 'node:string_decoder';
import { type LogLine, MAX_OUTPUT_BYTES } from '../../shared/protocol/messages.ts';

const HEADER_BYTES = 8;
const STDERR = 2;
const ENGINE_ERROR = 3;

export interface Frame {
  source: 'stdout' | 'stderr';
  bytes: Buffer;
}

/**
 * Splits a stream in which the engine has multiplexed stdout and stderr. It reads only as fast as the caller takes
 * frames. dockerode's `demuxStream` has no back-pressure, and would pass the engine's error frames on as output.
 */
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

const SPACE = 0x20;
const NEWLINE = 0x0a;
const STAMP_BYTES = '2006-01-02T15:04:05.000000000Z '.length;
const PIECE_BYTES = 16 * 1024;
const NEXT_ENTRY = /\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}Z /;

const encoder = new TextEncoder();
const scratch = new Uint8Array(MAX_OUTPUT_BYTES);

/** Joins one source's entries into lines. The engine cuts a line every 16 KiB, and stamps each piece. */
class LineJoiner {
  private readonly source: LogLine['source'];
  private readonly decoder = new StringDecoder();
  private time = '';
  private text = '';

  constructor(source: LogLine['source']) {
    this.source = source;
  }

  add(entry: Buffer, lines: LogLine[]): void {
    const stampEnd = entry.indexOf(SPACE);
    this.time = entry.toString('latin1', 0, Math.min(stampEnd, 64));
    const pieces = (this.text + this.decoder.write(entry.subarray(stampEnd + 1))).split('\n');
    const unfinished = pieces.pop() ?? '';
    for (const piece of pieces) lines.push(this.line(this.splitOff(piece.replace(/\r$/, ''), lines)));
    this.text = this.splitOff(unfinished, lines);
  }

  finish(): LogLine[] {
    return this.text ? [this.line(this.text)] : [];
  }

  /** Moves lines of the greatest allowed length to `lines`, never splitting a character, and gives the rest. */
  private splitOff(text: string, lines: LogLine[]): string {
    let rest = text;
    while (Buffer.byteLength(rest) > MAX_OUTPUT_BYTES) {
      const { read } = encoder.encodeInto(rest, scratch);
      lines.push(this.line(rest.slice(0, read)));
      rest = rest.slice(read);
    }
    return rest;
  }

  private line(text: string): LogLine {
    return { time: this.time, source: this.source, text };
  }
}

/**
 * Where the first entry of a terminal's log ends: at its newline, or where the engine cut a long line. A piece can have
 * grown past 16 KiB by being stored as JSON, so the cut is found by the next timestamp.
 */
function entryEnd(bytes: Buffer): number | undefined {
  const cut = STAMP_BYTES + PIECE_BYTES;
  const lineEnd = bytes.indexOf(NEWLINE) + 1;
  if (lineEnd > 0 && lineEnd <= cut) return lineEnd;
  const next = bytes.toString('latin1', cut, lineEnd || undefined).search(NEXT_ENTRY);
  return next >= 0 ? cut + next : lineEnd || undefined;
}

/** Splits the log of a container with a terminal into entries. Such a log has one source, and no frames. */
async function* terminalEntries(stream: AsyncIterable<Buffer>): AsyncGenerator<Frame[]> {
  let rest: Buffer = Buffer.alloc(0);
  for await (const chunk of stream) {
    rest = Buffer.concat([rest, chunk]);
    const whole: Frame[] = [];
    for (let end = entryEnd(rest); end !== undefined; end = entryEnd(rest)) {
      whole.push({ source: 'stdout', bytes: rest.subarray(0, end) });
      rest = rest.subarray(end);
    }
    yield whole;
  }
  if (rest.length > 0) yield [{ source: 'stdout', bytes: rest }];
}

/** Reads the engine's timestamped log. */
export async function* logLines(stream: AsyncIterable<Buffer>, hasTerminal = false): AsyncGenerator<LogLine[]> {
  const stdout = new LineJoiner('stdout');
  const stderr = new LineJoiner('stderr');
  for await (const batch of hasTerminal ? terminalEntries(stream) : frames(stream)) {
    const lines: LogLine[] = [];
    for (const { source, bytes } of batch) (source === 'stderr' ? stderr : stdout).add(bytes, lines);
    yield lines;
  }
  yield [...stdout.finish(), ...stderr.finish()];
}

/**
 * The value of `since` that asks the engine for everything later than an RFC 3339 time. It keeps the nanoseconds, which
 * a Date would drop.
 */
export function justAfter(time: string): string {
  const [fraction = '', digits = ''] = /\.(\d{1,9})/.exec(time) ?? [];
  const wholeMs = Math.max(0, Date.parse(time.replace(fraction, '')));
  const nanoseconds = String(BigInt(wholeMs) * 1_000_000n + BigInt(digits.padEnd(9, '0')) + 1n).padStart(10, '0');
  return `${nanoseconds.slice(0, -9)}.${nanoseconds.slice(-9)}`;
}
