import { hash } from 'node:crypto';

const HEX_DIGITS = 12;
const MODULUS = 16 ** HEX_DIGITS;

/**
 * Keeps a checksum for each of several sets. It is the sum of the entries' hashes, so a change needs no pass over the
 * set.
 */
export class Sums {
  private readonly sums = new Map<string, number>();

  of(set: string): number {
    return this.sums.get(set) ?? 0;
  }

  /** Adds an entry to these sets (1), or removes it from them (-1). */
  count(entry: object, sets: string[], step: 1 | -1): void {
    const own = Number.parseInt(hash('sha256', JSON.stringify(entry)).slice(0, HEX_DIGITS), 16);
    for (const set of sets) {
      const sum = (this.of(set) + step * own + MODULUS) % MODULUS;
      if (sum === 0) this.sums.delete(set);
      else this.sums.set(set, sum);
    }
  }
}
