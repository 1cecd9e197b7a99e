import type { Cancel } from '../../../shared/util/clock.ts';

/** How much of something each key holds now. One that holds nothing takes no memory. */
export class Quota {
  private readonly amounts = new Map<string, number>();

  of(key: string): number {
    return this.amounts.get(key) ?? 0;
  }

  /** Gives what takes it off again, to be called once. */
  add(key: string, amount: number): Cancel {
    this.amounts.set(key, this.of(key) + amount);
    return () => {
      const left = this.of(key) - amount;
      if (left > 0) this.amounts.set(key, left);
      else this.amounts.delete(key);
    };
  }
}
