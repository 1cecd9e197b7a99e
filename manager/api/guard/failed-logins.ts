import type { Clock } from '../../../shared/util/clock.ts';
import type { Log } from '../../../shared/util/log.ts';
import { LIMITS } from './limits.ts';

const MAX_WARNINGS = 10;

/**
 * Counts the wrong credentials of each address, in windows. It is asked only after one has failed: secrets are too long
 * to guess, so barring an address would stop nobody but the others behind its NAT.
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

  /** Whether it is one too many. So is any from a new address while the table is full. */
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
