import { Unreachable } from '../../shared/client/dial.ts';
import { systemClock } from '../../shared/util/clock.ts';
import { messageOf } from '../../shared/util/errors.ts';
import type { Output } from '../output/output.ts';
import { sleep } from '../time.ts';
import { isOutage, isTurnedAway } from './cluster.ts';

const RETRY_PAUSE_MS = 500;
/** Long enough for the manager's machine to reboot. */
const MAX_OUTAGE_MS = 10 * 60_000;
/** A stream that lasted longer than a dial and an election can was connected, even if nothing happened. */
const CONNECTED_AFTER_MS = 20_000;

/** A stream without end, which `open` takes up again whenever the manager has gone. */
export async function* throughRestarts<Line>(output: Output, open: () => AsyncIterable<Line>): AsyncGenerator<Line> {
  let lostAtMs: number | undefined;
  const patience = new Patience();
  for (;;) {
    const startMs = systemClock.monotonicMs();
    let failure: unknown = new Unreachable('the manager closed the stream');
    try {
      for await (const line of open()) {
        lostAtMs = undefined;
        patience.answered();
        yield line;
      }
    } catch (error) {
      failure = error;
    }
    if (output.closed.aborted) return;
    const nowMs = systemClock.monotonicMs();
    if (nowMs - startMs > CONNECTED_AFTER_MS) lostAtMs = undefined;
    if (!patience.bears(failure)) throw failure;
    if (lostAtMs === undefined) output.complain(`warning: ${messageOf(failure)}; still trying`);
    lostAtMs ??= nowMs;
    if (nowMs - lostAtMs >= MAX_OUTAGE_MS) throw failure;
    await sleep(RETRY_PAUSE_MS);
  }
}

/** A manager that is starting may listen before it has written its new local token. */
const TURNED_AWAY_GRACE_MS = 3000;

/** Which failures a command that keeps asking waits out. */
export class Patience {
  private turnedAwayAtMs: number | undefined;

  answered(): void {
    this.turnedAwayAtMs = undefined;
  }

  bears(error: unknown): boolean {
    if (!isTurnedAway(error)) {
      // A manager that starts once more gets the grace once more.
      this.turnedAwayAtMs = undefined;
      return isOutage(error);
    }
    this.turnedAwayAtMs ??= systemClock.monotonicMs();
    return systemClock.monotonicMs() - this.turnedAwayAtMs < TURNED_AWAY_GRACE_MS;
  }
}
