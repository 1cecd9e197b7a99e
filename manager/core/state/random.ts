import { createHash } from 'node:crypto';

/** Seeded randomness (the sfc32 generator), so that a run of decisions can be replayed. Never used for secrets. */
export class Random {
  private a: number;
  private b: number;
  private c: number;
  private counter: number;

  constructor(seed: string) {
    const bytes = createHash('sha256').update(seed).digest();
    this.a = bytes.readInt32LE(0);
    this.b = bytes.readInt32LE(4);
    this.c = bytes.readInt32LE(8);
    this.counter = bytes.readInt32LE(12);
  }

  /** A number from 0 up to, but not including, 1. */
  next(): number {
    const result = (this.a + this.b + this.counter) | 0;
    this.counter = (this.counter + 1) | 0;
    this.a = this.b ^ (this.b >>> 9);
    this.b = (this.c + (this.c << 3)) | 0;
    this.c = (((this.c << 21) | (this.c >>> 11)) + result) | 0;
    return (result >>> 0) / 2 ** 32;
  }

  /** Twelve letters and digits, 62 bits. */
  id(): string {
    return this.sixDigits() + this.sixDigits();
  }

  private sixDigits(): string {
    return Math.floor(this.next() * 36 ** 6)
      .toString(36)
      .padStart(6, '0');
  }
}

/** The 32-bit FNV-1a hash of a text. */
export function hashOf(text: string): number {
  let hash = 0x811c9dc5;
  for (let index = 0; index < text.length; index++) hash = Math.imul(hash ^ text.charCodeAt(index), 0x01000193);
  return hash;
}

/** Spreads every bit of a number over the whole result, so that similar hashes give unrelated tie-breaks. */
export function mix(value: number): number {
  const once = Math.imul(value ^ (value >>> 16), 0x45d9f3b);
  const twice = Math.imul(once ^ (once >>> 16), 0x45d9f3b);
  return (twice ^ (twice >>> 16)) >>> 2;
}
