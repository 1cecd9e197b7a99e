import { systemClock } from '../../shared/util/clock.ts';
import { isOutage, isTurnedAway } from './cluster.ts';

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
