import type { Cancel, Clock } from '../../../shared/util/clock.ts';

const HURRIED_MS = 100;

/** Looks at something every so often, one look at a time, and more often for a while when a change is expected. */
export class Poller {
  private readonly clock: Clock;
  private readonly everyMs: number;
  private readonly look: () => Promise<void>;
  private cancel: Cancel | undefined;
  private looking: Promise<void> | undefined;
  private hurryUntilMs = 0;
  private isStopped = false;

  /** `look` must not reject. */
  constructor(clock: Clock, everyMs: number, look: () => Promise<void>) {
    this.clock = clock;
    this.everyMs = everyMs;
    this.look = look;
    this.wait();
  }

  hurry(forMs: number): void {
    const nowMs = this.clock.monotonicMs();
    const wasHurried = nowMs < this.hurryUntilMs;
    this.hurryUntilMs = Math.max(this.hurryUntilMs, nowMs + forMs);
    if (!wasHurried && !this.looking) this.wait();
  }

  async stop(): Promise<void> {
    this.isStopped = true;
    this.cancel?.();
    await this.looking;
  }

  private wait(): void {
    this.cancel?.();
    if (this.isStopped) return;
    const look = (): void => {
      this.looking = this.look().finally(() => {
        this.looking = undefined;
        this.wait();
      });
    };
    const isHurried = this.clock.monotonicMs() < this.hurryUntilMs;
    this.cancel = this.clock.after(isHurried ? HURRIED_MS : this.everyMs, look, 'routine');
  }
}
