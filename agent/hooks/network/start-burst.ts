import type { Cancel, Clock } from '../../../shared/util/clock.ts';

/** The longest that work waits for a burst of starts to end. */
export const MAX_BURST_WAIT_MS = 1000;
/** A start that takes longer is waiting for something, such as a lease, and takes no processor time. */
export const MAX_START_MS = 5000;

/**
 * Batches what follows containers' starts. Each run of `ip` or `nft` takes processor time from the starts that are still
 * under way, and one run serves many containers as well as one. So while several containers are starting, that work is
 * done once a second. After a lone start, or the last of a burst, it is done at once.
 */
export class StartBurst {
  private readonly clock: Clock;
  /** When each start began, by task id. */
  private readonly starting = new Map<string, number>();
  private readonly waiting = new Set<() => void>();
  private cancelWait: Cancel | undefined;

  constructor(clock: Clock) {
    this.clock = clock;
  }

  begin(taskId: string): void {
    this.starting.set(taskId, this.clock.monotonicMs());
  }

  end(taskId: string): void {
    this.starting.delete(taskId);
    if (this.count() === 0) this.flush();
  }

  /** Runs `work` now or with the next batch. The same function is run once for each batch. */
  batch(work: () => void): void {
    this.waiting.add(work);
    if (this.count() < 2) this.flush();
    else this.cancelWait ??= this.clock.after(MAX_BURST_WAIT_MS, () => this.flush());
  }

  flush(): void {
    this.cancelWait?.();
    this.cancelWait = undefined;
    const due = [...this.waiting];
    this.waiting.clear();
    for (const work of due) work();
  }

  private count(): number {
    const sinceMs = this.clock.monotonicMs() - MAX_START_MS;
    return [...this.starting.values()].filter((atMs) => atMs > sinceMs).length;
  }
}
