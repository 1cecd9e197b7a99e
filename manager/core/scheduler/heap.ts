/** A binary heap whose top is the item that `compare` sorts first. */
export class Heap<Item> {
  private readonly items: Item[];
  private readonly compare: (a: Item, b: Item) => number;

  /** The heap keeps `items`, and reorders it in place. */
  constructor(items: Item[], compare: (a: Item, b: Item) => number) {
    this.items = items;
    this.compare = compare;
    for (let index = (items.length >> 1) - 1; index >= 0; index--) this.sink(index);
  }

  get top(): Item | undefined {
    return this.items[0];
  }

  pop(): void {
    const last = this.items.pop();
    if (last === undefined || this.items.length === 0) return;
    this.items[0] = last;
    this.sink(0);
  }

  /** Call after changing what the top item sorts by. */
  resortTop(): void {
    this.sink(0);
  }

  private sink(start: number): void {
    const { items, compare } = this;
    const item = items[start] as Item;
    let index = start;
    for (let child = 2 * index + 1; child < items.length; child = 2 * index + 1) {
      if (child + 1 < items.length && compare(items[child + 1] as Item, items[child] as Item) < 0) child++;
      if (compare(items[child] as Item, item) >= 0) break;
      items[index] = items[child] as Item;
      index = child;
    }
    items[index] = item;
  }
}

/**
 * A heap that is given its first top, and builds the rest only when a second is needed. Most rankings place one task,
 * so they never pay for an entry for every node.
 */
export class LazyHeap<Item> {
  private first: Item | undefined;
  private isFirstStale = false;
  private heap: Heap<Item> | undefined;
  private readonly others: () => Item[];
  private readonly compare: (a: Item, b: Item) => number;

  constructor(first: Item | undefined, others: () => Item[], compare: (a: Item, b: Item) => number) {
    this.first = first;
    this.others = others;
    this.compare = compare;
  }

  get top(): Item | undefined {
    if (!this.isFirstStale) return this.first;
    this.heap ??= new Heap(this.others().concat(this.first ? [this.first] : []), this.compare);
    return this.heap.top;
  }

  pop(): void {
    this.heap?.pop();
    this.first = undefined;
    this.isFirstStale = true;
  }

  resortTop(): void {
    this.heap?.resortTop();
    this.isFirstStale = true;
  }
}
