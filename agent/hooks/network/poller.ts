import type { Cancel, Clock } from '../../../shared/util/clock.ts';

const HURRIED_MS = 100;

/**
 * Calls `poll` at intervals, never two calls at once. `hurry` shortens the interval for a while when a change is
 * expected.
 */
export class Poller {
  private readonly clock: Clock;
  private readonly everyMs: number;
  private readonly poll: () => Promise<void>;
  private cancel: Cancel | undefined;
  private polling: Promise<void> | undefined;
  private hurryUntilMs = 0;
  private isStopped = false;

  /** `poll` must not reject. */
  constructor(clock: Clock, everyMs: number, poll: () => Promise<void>) {
    this.clock = clock;
    this.everyMs = everyMs;
    this.poll = poll;
    this.wait();
  }

  hurry(forMs: number): void {
    const nowMs = this.clock.monotonicMs();
    const wasHurried = nowMs < this.hurryUntilMs;
    this.hurryUntilMs = Math.max(this.hurryUntilMs, nowMs + forMs);
    if (!wasHurried && !this.polling) this.wait();
  }

  async stop(): Promise<void> {
    this.isStopped = true;
    this.cancel?.();
    await this.polling;
  }

  private wait(): void {
    this.cancel?.();
    if (this.isStopped) return;
    const poll = (): void => {
      this.polling = this.poll().finally(() => {
        this.polling = undefined;
        this.wait();
      });
    };
    const isHurried = this.clock.monotonicMs() < this.hurryUntilMs;
    this.cancel = this.clock.after(isHurried ? HURRIED_MS : this.everyMs, poll, 'routine');
  }
}
