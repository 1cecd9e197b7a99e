import type { Credential } from '../../shared/api/token.ts';
import type { Cancel, Clock } from '../../shared/util/clock.ts';
import type { Dial, Wire } from './wire.ts';

/** Long enough for a TLS handshake on a busy Raspberry Pi. It also limits the attempts in progress to about twenty. */
export const DIAL_TIMEOUT_MS = 10_000;
/** For this long, attempts start every 500 to 750 ms. That covers the time after which a node is marked down. */
const FAST_RETRIES_MS = 10_000;

export interface ReconnectorParts {
  dial: Dial;
  clock: Clock;
  /** Returns a number from 0 up to, but not including, 1. */
  random(): number;
  credential(): Credential;
  onConnected(transport: Wire): void;
  onFailure(error: unknown): void;
}

/**
 * Dials the managers until one attempt succeeds. A new attempt doesn't wait for the previous one, whose packets may
 * have been lost. The exception is an attempt that is already in a manager's accept queue: if thousands of agents kept
 * dialling, that manager would get more handshakes than it could ever finish.
 */
export class Reconnector {
  private readonly parts: ReconnectorParts;
  private readonly attempts = new Map<AbortController, Cancel>();
  /** The attempts that have reached a manager's host and are waiting for the manager itself. */
  private readonly queued = new Set<AbortController>();
  private cancelNext: Cancel | undefined;
  private sinceMs = 0;
  /** Survives `stop`, so that a manager that accepts and then hangs up isn't dialled in a tight loop. */
  private notBeforeMs = -Infinity;

  constructor(parts: ReconnectorParts) {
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

  /** Delays the next attempt by a random time between half of `delayMs` and all of it. */
  holdOff(delayMs: number): void {
    const { clock, random } = this.parts;
    this.notBeforeMs = Math.max(this.notBeforeMs, clock.monotonicMs() + (delayMs * (1 + random())) / 2);
  }

  private next(): void {
    const { clock, random } = this.parts;
    const nowMs = clock.monotonicMs();
    if (nowMs >= this.notBeforeMs) {
      this.notBeforeMs =
        nowMs + (nowMs - this.sinceMs < FAST_RETRIES_MS ? 500 + 250 * random() : 1000 + 1000 * random());
      if (this.queued.size === 0) void this.attempt();
    }
    this.cancelNext = clock.after(this.notBeforeMs - nowMs, () => this.next());
  }

  private async attempt(): Promise<void> {
    const { dial, clock, credential, onConnected, onFailure } = this.parts;
    const attempt = new AbortController();
    const cancelDeadline = clock.after(DIAL_TIMEOUT_MS, () => attempt.abort());
    this.attempts.set(attempt, cancelDeadline);
    let transport: Wire;
    try {
      transport = await dial(credential(), attempt.signal, () => this.queued.add(attempt));
    } catch (error) {
      if (this.attempts.delete(attempt)) onFailure(error);
      return;
    } finally {
      cancelDeadline();
      this.queued.delete(attempt);
    }
    if (!this.attempts.delete(attempt)) return transport.destroy();
    this.stop();
    onConnected(transport);
  }
}
