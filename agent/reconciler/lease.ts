import type { Cancel, Clock } from '../../shared/util/clock.ts';

/** How long a new agent waits for a manager. It is short because the node may have been cut off for a long time. */
const FIRST_ANSWER_MS = 3000;
/** The lease's length if the manager gives none. Such a manager fences no task. */
const DEFAULT_SPAN_MS = 10_000;
/** Timers stop while the host is suspended, so the lease is polled this often while any task is fenced. */
const POLL_MS = 500;

export interface LeaseParts {
  clock: Clock;
  /** Monotonic time that, unlike the clock's, keeps counting while the host is suspended. */
  uptimeMs?: (() => number) | undefined;
}

/**
 * Tracks how long the node may assume that the managers still count it as up. Each answer from a manager renews the
 * lease. When the lease lapses, tasks with `on_disconnect: stop` are stopped.
 */
export class Lease {
  private readonly parts: LeaseParts;
  private readonly onLapse: () => void;
  private endsAtMs = Infinity;
  private hasLapsed = false;
  private isPolled = false;
  private cancelTimer: Cancel | undefined;

  constructor(parts: LeaseParts, onLapse: () => void) {
    this.parts = parts;
    this.onLapse = onLapse;
  }

  nowMs(): number {
    return this.parts.uptimeMs?.() ?? this.parts.clock.monotonicMs();
  }

  begin(): void {
    this.renew(this.nowMs(), FIRST_ANSWER_MS);
  }

  /**
   * The span counts from when the request was sent, because the answer may have been delayed for any length of time in
   * the network or behind a frozen agent.
   */
  renew(askedAtMs: number, spanMs = DEFAULT_SPAN_MS): void {
    const nowMs = this.nowMs();
    this.check(nowMs);
    this.endsAtMs = askedAtMs + spanMs;
    this.hasLapsed = false;
    this.watch(nowMs);
  }

  /** Returns whether the lease still holds. A lapse is noticed here even if its timer hasn't fired yet. */
  check(nowMs = this.nowMs()): boolean {
    if (!this.hasLapsed && nowMs >= this.endsAtMs) {
      this.hasLapsed = true;
      this.onLapse();
    }
    return !this.hasLapsed;
  }

  /** Turns polling on while the node has a fenced task, since only then is a lapse urgent. */
  setFencing(hasFenced: boolean): void {
    const isPolled = hasFenced && this.parts.uptimeMs !== undefined;
    if (isPolled === this.isPolled) return;
    this.isPolled = isPolled;
    if (this.endsAtMs < Infinity) this.watch();
  }

  end(): void {
    this.cancelTimer?.();
    this.endsAtMs = Infinity;
    this.hasLapsed = false;
  }

  private watch(nowMs = this.nowMs()): void {
    this.cancelTimer?.();
    if (!this.check(nowMs)) return;
    // Wait at least 1 ms: a timer for a fraction left by rounding would fire again and again at the same time.
    const delayMs = Math.max(1, Math.min(this.endsAtMs - nowMs, this.isPolled ? POLL_MS : Infinity));
    this.cancelTimer = this.parts.clock.after(delayMs, () => this.watch());
  }
}
