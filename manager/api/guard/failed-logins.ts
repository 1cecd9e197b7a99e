import type { Clock } from '../../../shared/util/clock.ts';
import type { Log } from '../../../shared/util/log.ts';
import { LIMITS } from './limits.ts';

const MAX_WARNINGS = 10;

/**
 * Counts each address's wrong credentials, a minute at a time. It is consulted only after a credential has failed, and
 * bars no address: secrets are too long to guess, so a ban would only stop honest clients behind the same NAT.
 */
export class FailedLogins {
  private readonly clock: Clock;
  private readonly log: Log;
  private readonly counts = new Map<string, number>();
  private windowEndsMs = -Infinity;
  private warnings = 0;

  constructor(clock: Clock, log: Log) {
    this.clock = clock;
    this.log = log;
  }

  /** Counts a failure, and returns whether it is one too many. While the table is full, any from a new address is. */
  note(address: string): boolean {
    const nowMs = this.clock.monotonicMs();
    if (nowMs >= this.windowEndsMs) {
      this.counts.clear();
      this.warnings = 0;
      this.windowEndsMs = nowMs + LIMITS.failedLoginsMs;
    }
    if (!this.counts.has(address) && this.counts.size >= LIMITS.failedLoginAddresses) return true;
    const count = (this.counts.get(address) ?? 0) + 1;
    this.counts.set(address, count);
    if (count === LIMITS.failedLogins + 1 && ++this.warnings <= MAX_WARNINGS)
      this.log.warn({ address }, `more than ${LIMITS.failedLogins} logins from one address have failed in a minute`);
    return count > LIMITS.failedLogins;
  }
}
