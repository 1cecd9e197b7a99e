// The lease of a service that has a standby. Its containers may run while the manager or the standby's node has renewed
// the lease within LEASE_MS. A failover has both stop renewing, and waits for the lease to run out.

export const LEASE_MS = 15_000;
export const RENEW_EVERY_MS = 2000;
/** How long after its lease a container may still be alive, on a node that is very busy. */
export const KILL_MARGIN_MS = 3000;
/** The UDP port on which a standby's agent renews leases. */
export const LEASE_PORT = 17358;

/** How long ago a lease was last renewed, and last renewed for a container that was running. */
export interface LeaseAges {
  renewedMs: number;
  runningMs: number;
}

/** Remembers when a manager or a standby renewed each lease. Any may have been renewed just before this process began. */
export class Renewals {
  private readonly nowMs: () => number;
  private readonly startMs: number;
  private readonly times = new Map<string, { renewedAtMs: number; runningAtMs: number }>();

  constructor(monotonicMs: () => number) {
    this.nowMs = monotonicMs;
    this.startMs = monotonicMs();
  }

  note(id: string, isRunning: boolean): void {
    const nowMs = this.nowMs();
    const runningAtMs = isRunning ? nowMs : (this.times.get(id)?.runningAtMs ?? this.startMs);
    this.times.set(id, { renewedAtMs: nowMs, runningAtMs });
  }

  agesOf(id: string): LeaseAges {
    const { renewedAtMs = this.startMs, runningAtMs = this.startMs } = this.times.get(id) ?? {};
    return { renewedMs: this.nowMs() - renewedAtMs, runningMs: this.nowMs() - runningAtMs };
  }
}

export function leasePath(id: string): string {
  return `/v1/node/leases/${id}`;
}
