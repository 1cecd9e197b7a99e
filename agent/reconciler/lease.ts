import type { Cancel, Clock } from '../../shared/util/clock.ts';

/** For an agent that has just started, and can't know how long the node has been without a manager. */
const FIRST_ANSWER_MS = 3000;
/** With a manager that names no span, and so fences nothing. */
const DEFAULT_SPAN_MS = 10_000;
/** Timers stand still while the host is suspended, so the time is looked at this often while a task is fenced. */
const POLL_MS = 500;

export interface LeaseParts {
  clock: Clock;
  /** Monotonic time that, unlike the clock's, counts on while the host is suspended. */
  uptimeMs?: (() => number) | undefined;
}

/** How long the node may go on believing that the managers count it as up. */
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

  /** It counts from the question. An answer may have lain on the network, or before a frozen agent, for any time. */
  renew(askedAtMs: number, spanMs = DEFAULT_SPAN_MS): void {
    const nowMs = this.nowMs();
    this.check(nowMs);
    this.endsAtMs = askedAtMs + spanMs;
    this.hasLapsed = false;
    this.watch(nowMs);
  }

  /** Gives whether it holds. It notices a lapse whose timer has yet to fire. */
  check(nowMs = this.nowMs()): boolean {
    if (!this.hasLapsed && nowMs >= this.endsAtMs) {
      this.hasLapsed = true;
      this.onLapse();
    }
    return !this.hasLapsed;
  }

  /** Only a fenced task makes a lapse urgent. */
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
    // At least a millisecond, because a remainder that rounding left would never pass.
    const delayMs = Math.max(1, Math.min(this.endsAtMs - nowMs, this.isPolled ? POLL_MS : Infinity));
    this.cancelTimer = this.parts.clock.after(delayMs, () => this.watch());
  }
}
