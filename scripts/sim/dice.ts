import { Random } from '../../manager/core/state/random.ts';

export class Dice extends Random {
  chance(probability: number): boolean {
    return this.next() < probability;
  }

  /** A whole number, both ends included. */
  between(least: number, most: number): number {
    return least + Math.floor(this.next() * (most - least + 1));
  }

  pick<const Item>(items: readonly Item[]): Item {
    return items[this.between(0, items.length - 1)] as Item;
  }

  maybe<const Item>(probability: number, items: readonly Item[]): Item | undefined {
    return this.chance(probability) ? this.pick(items) : undefined;
  }
}
