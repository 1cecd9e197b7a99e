import type { Credential } from '../../shared/api/token.ts';
import type { Cancel, Clock } from '../../shared/util/clock.ts';
import type { Dial, Wire } from './wire.ts';

/** Long enough for a handshake on a busy Pi. It also bounds the attempts under way, to about twenty. */
export const DIAL_TIMEOUT_MS = 10_000;
/** Attempts come every 500 to 750 ms for this long, which covers the time in which a node is counted down. */
const EAGER_MS = 10_000;

export interface DiallerParts {
  dial: Dial;
  clock: Clock;
  /** From 0 up to 1. */
  random(): number;
  credential(): Credential;
  onWire(wire: Wire): void;
  onFailure(error: unknown): void;
}

/**
 * Dials until one attempt gets through. A new one doesn't wait for the last, whose packets may have been lost, unless that
 * is in the manager's queue: thousands of agents that dialled on would give it more handshakes than it could ever finish.
 */
export class Dialler {
  private readonly parts: DiallerParts;
  private readonly attempts = new Map<AbortController, Cancel>();
  private readonly queued = new Set<AbortController>();
  private cancelNext: Cancel | undefined;
  private sinceMs = 0;
  /** Outlasts `stop`, so that a manager that accepts and hangs up is not dialled in a tight loop. */
  private notBeforeMs = -Infinity;

  constructor(parts: DiallerParts) {
    this.parts = parts;
  }

  start(): void {
    if (this.cancelNext) return;
    this.sinceMs = this.parts.clock.monotonicMs();
    this.next();
  }

  stop(): void {
    this.cancelNext?.();
    this.cancelNext = undefined;
    for (const [attempt, cancelDeadline] of this.attempts) {
      cancelDeadline();
      attempt.abort();
    }
    this.attempts.clear();
    this.queued.clear();
  }

  /** Starts no attempt for between half of `delayMs` and all of it. */
  holdOff(delayMs: number): void {
    const { clock, random } = this.parts;
    this.notBeforeMs = Math.max(this.notBeforeMs, clock.monotonicMs() + (delayMs * (1 + random())) / 2);
  }

  private next(): void {
    const { clock, random } = this.parts;
    const nowMs = clock.monotonicMs();
    if (nowMs >= this.notBeforeMs) {
      this.notBeforeMs = nowMs + (nowMs - this.sinceMs < EAGER_MS ? 500 + 250 * random() : 1000 + 1000 * random());
      if (this.queued.size === 0) void this.attempt();
    }
    this.cancelNext = clock.after(this.notBeforeMs - nowMs, () => this.next());
  }

  private async attempt(): Promise<void> {
    const { dial, clock, credential, onWire, onFailure } = this.parts;
    const attempt = new AbortController();
    const cancelDeadline = clock.after(DIAL_TIMEOUT_MS, () => attempt.abort());
    this.attempts.set(attempt, cancelDeadline);
    let wire: Wire;
    try {
      wire = await dial(credential(), attempt.signal, () => this.queued.add(attempt));
    } catch (error) {
      if (this.attempts.delete(attempt)) onFailure(error);
      return;
    } finally {
      cancelDeadline();
      this.queued.delete(attempt);
    }
    if (!this.attempts.delete(attempt)) return wire.destroy();
    this.stop();
    onWire(wire);
  }
}
