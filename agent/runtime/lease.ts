import type { Cancel, Clock } from '../../shared/clock.ts';

/** For an agent that has just started, and can't know how long the node has been without a manager. */
export const FIRST_ANSWER_MS = 3000;
/** With a manager that names no span, and so fences nothing. */
const DEFAULT_SPAN_MS = 10_000;
/** Timers stand still while the host is suspended, so the time is looked at this often. */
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
    this.check();
    this.endsAtMs = askedAtMs + spanMs;
    this.hasLapsed = false;
    this.watch();
  }

  /** Gives whether it holds. It notices a lapse whose timer has yet to fire. */
  check(): boolean {
    if (!this.hasLapsed && this.nowMs() >= this.endsAtMs) {
      this.hasLapsed = true;
      this.onLapse();
    }
    return !this.hasLapsed;
  }

  end(): void {
    this.cancelTimer?.();
    this.endsAtMs = Infinity;
    this.hasLapsed = false;
  }

  private watch(): void {
    this.cancelTimer?.();
    if (!this.check()) return;
    // At least a millisecond, because a remainder that rounding left would never pass.
    const delayMs = Math.max(1, Math.min(this.endsAtMs - this.nowMs(), this.parts.uptimeMs ? POLL_MS : Infinity));
    this.cancelTimer = this.parts.clock.after(delayMs, () => this.watch());
  }
}
