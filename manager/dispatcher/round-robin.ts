/** How long the steps may run before the event loop gets to read requests and heartbeats. */
const SLICE_MS = 5;

/**
 * Shares the thread between connections that have work. Each gets one step in turn, for a short slice of each round of
 * the event loop.
 */
export class RoundRobin<Line> {
  private readonly waiting = new Set<Line>();
  private readonly step: (line: Line) => void;
  private readonly isHeldUp: () => boolean;
  private sliceEndMs: number | undefined;
  private isWorking = false;

  /**
   * A step that leaves work undone must `add` its item again. No step runs while `isPaused`; call `work` once that
   * ends.
   */
  constructor(step: (line: Line) => void, isHeldUp: () => boolean = () => false) {
    this.step = step;
    this.isHeldUp = isHeldUp;
  }

  add(line: Line): void {
    this.waiting.add(line);
    this.work();
  }

  work(): void {
    if (this.isWorking || this.waiting.size === 0 || this.isHeldUp()) return;
    if (this.sliceEndMs === undefined) {
      this.sliceEndMs = performance.now() + SLICE_MS;
      setImmediate(() => {
        this.sliceEndMs = undefined;
        this.work();
      });
    }
    this.isWorking = true;
    try {
      for (const line of this.waiting) {
        if (performance.now() >= this.sliceEndMs || this.isHeldUp()) return;
        this.waiting.delete(line);
        this.step(line);
      }
    } finally {
      this.isWorking = false;
    }
  }
}
