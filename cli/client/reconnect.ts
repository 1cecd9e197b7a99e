// How commands that poll or stream carry on through a manager's restart.
import { Unreachable } from '../../shared/client/dial.ts';
import { systemClock } from '../../shared/util/clock.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { pause } from '../../shared/util/wait.ts';
import type { Output } from '../output/output.ts';
import { isOutage, isUnauthorized } from './cluster.ts';

const RETRY_PAUSE_MS = 500;
/** Long enough for the manager's machine to reboot. */
const MAX_OUTAGE_MS = 10 * 60_000;
/** A stream that lasted longer than a dial plus an election must have been connected, even if it had no lines. */
const CONNECTED_AFTER_MS = 20_000;

/** Yields an endless stream, calling `open` again each time that the connection to the manager is lost. */
export async function* withReconnect<Line>(output: Output, open: () => AsyncIterable<Line>): AsyncGenerator<Line> {
  let lostAtMs: number | undefined;
  const retries = new RetryPolicy();
  for (;;) {
    const startMs = systemClock.monotonicMs();
    let failure: unknown = new Unreachable('the manager closed the stream');
    try {
      for await (const line of open()) {
        lostAtMs = undefined;
        retries.succeeded();
        yield line;
      }
    } catch (error) {
      failure = error;
    }
    if (output.closed.aborted) return;
    const nowMs = systemClock.monotonicMs();
    if (nowMs - startMs > CONNECTED_AFTER_MS) lostAtMs = undefined;
    if (!retries.shouldRetry(failure)) throw failure;
    if (lostAtMs === undefined) output.printStderr(`warning: ${messageOf(failure)}; still trying`);
    lostAtMs ??= nowMs;
    if (nowMs - lostAtMs >= MAX_OUTAGE_MS) throw failure;
    await pause(systemClock, RETRY_PAUSE_MS);
  }
}

/** A starting manager may accept connections before it has written its new local token, and so refuse the old one. */
const UNAUTHORIZED_GRACE_MS = 3000;

/** Decides which failures a polling command retries: outages, and a refused token for a few seconds. */
export class RetryPolicy {
  private unauthorizedSinceMs: number | undefined;

  succeeded(): void {
    this.unauthorizedSinceMs = undefined;
  }

  shouldRetry(error: unknown): boolean {
    if (!isUnauthorized(error)) {
      // The manager may be restarting again, so the grace period starts afresh.
      this.unauthorizedSinceMs = undefined;
      return isOutage(error);
    }
    this.unauthorizedSinceMs ??= systemClock.monotonicMs();
    return systemClock.monotonicMs() - this.unauthorizedSinceMs < UNAUTHORIZED_GRACE_MS;
  }
}
