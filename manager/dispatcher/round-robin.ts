/** How long the steps may run before the event loop gets to read requests and heartbeats. */
const SLICE_MS = 5;

/**
 * Shares the thread between connections that have work. Each gets one step in turn, for a short slice of each round of
 * the event loop.
 */
export class RoundRobin<Item> {
  private readonly waiting = new Set<Item>();
  private readonly step: (item: Item) => void;
  private readonly isPaused: () => boolean;
  private sliceEndMs: number | undefined;
  private isWorking = false;

  /**
   * A step that leaves work undone must `add` its item again. No step runs while `isPaused`; call `work` once that
   * ends.
   */
  constructor(step: (item: Item) => void, isPaused: () => boolean = () => false) {
    this.step = step;
    this.isPaused = isPaused;
  }

  add(item: Item): void {
    this.waiting.add(item);
    this.work();
  }

  work(): void {
    if (this.isWorking || this.waiting.size === 0 || this.isPaused()) return;
    if (this.sliceEndMs === undefined) {
      this.sliceEndMs = performance.now() + SLICE_MS;
      setImmediate(() => {
        this.sliceEndMs = undefined;
        this.work();
      });
    }
    this.isWorking = true;
    try {
      for (const item of this.waiting) {
        if (performance.now() >= this.sliceEndMs || this.isPaused()) return;
        this.waiting.delete(item);
        this.step(item);
      }
    } finally {
      this.isWorking = false;
    }
  }
}
