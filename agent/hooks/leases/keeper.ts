// Keeps the leases of a node's services that have a standby, and kills their containers when a lease runs out. It runs in a
// process of its own (main.ts), so that a dead or frozen agent neither ends a lease nor leaves a second writer.
import { LEASE_MS, RENEW_EVERY_MS } from '../../../shared/model/lease.ts';
import type { TaskLease } from '../../../shared/model/task.ts';
import type { Cancel, Clock } from '../../../shared/util/clock.ts';

const TICK_MS = 250;

export interface KeeperParts {
  clock: Clock;
  /** Monotonic time that is the same for all of the host's processes, and goes on while the host is suspended. */
  uptimeMs(): number;
  /** Each resolves with whether the lease was renewed. */
  askManager(lease: TaskLease, isRunning: boolean): Promise<boolean>;
  askStandby(lease: TaskLease, isRunning: boolean): Promise<boolean>;
  isRunning(containerId: string): boolean;
  kill(containerId: string): void;
}

export interface WantedLease extends TaskLease {
  containerIds: string[];
  /** When an earlier keeper said that the lease ends, by `uptimeMs`. */
  endsAtMs?: number | undefined;
}

export interface KeeperRequest {
  leases: WantedLease[];
  /** The agent knows all of its tasks, so a lease that is not listed has ended. */
  isComplete: boolean;
}

export interface LeaseStatus {
  id: string;
  endsAtMs: number;
  /** The lease has been renewed, and lasts long enough for a container to be started. */
  mayStart: boolean;
  reachesStandby: boolean;
}

interface Held {
  lease: TaskLease;
  containerIds: Set<string>;
  endsAtMs: number;
  askedAtMs: number;
  renewedAtMs: number;
  standbyAtMs: number;
  /** The last request said that a container runs. */
  hadWriter?: boolean;
}

export class Keeper {
  private readonly parts: KeeperParts;
  private readonly held = new Map<string, Held>();
  private cancelTick: Cancel | undefined;

  constructor(parts: KeeperParts) {
    this.parts = parts;
  }

  get isIdle(): boolean {
    return this.held.size === 0;
  }

  update({ leases, isComplete }: KeeperRequest): LeaseStatus[] {
    const nowMs = this.parts.uptimeMs();
    for (const { containerIds, endsAtMs = nowMs + LEASE_MS, ...lease } of leases) {
      const never = { askedAtMs: -Infinity, renewedAtMs: -Infinity, standbyAtMs: -Infinity };
      const held = this.held.get(lease.id) ?? { lease, containerIds: new Set<string>(), endsAtMs, ...never };
      if (held.lease.address !== lease.address) Object.assign(held, { standbyAtMs: -Infinity, askedAtMs: -Infinity });
      // An agent that has just started may not have listed its containers yet.
      const others = [...held.containerIds].filter((id) => !containerIds.includes(id) && this.parts.isRunning(id));
      this.held.set(lease.id, Object.assign(held, { lease, containerIds: new Set([...containerIds, ...others]) }));
      // A start is told at once, since `max_lag` counts up to when a container is last known to have run.
      if (!held.hadWriter && this.hasWriter(held)) held.askedAtMs = -Infinity;
    }
    this.tick();
    for (const id of isComplete ? this.held.keys() : [])
      if (!leases.some((each) => each.id === id)) this.held.delete(id);
    return [...this.held].map(([id, { endsAtMs, renewedAtMs, standbyAtMs }]) => ({
      id,
      endsAtMs,
      mayStart: nowMs - renewedAtMs < LEASE_MS / 2,
      reachesStandby: nowMs - standbyAtMs < LEASE_MS,
    }));
  }

  private tick(): void {
    const { clock, uptimeMs, kill } = this.parts;
    const nowMs = uptimeMs();
    for (const held of this.held.values()) {
      if (nowMs >= held.endsAtMs) for (const id of held.containerIds) kill(id);
      if (nowMs - held.askedAtMs >= RENEW_EVERY_MS) this.renew(held, nowMs);
    }
    this.cancelTick?.();
    if (!this.isIdle) this.cancelTick = clock.after(TICK_MS, () => this.tick());
  }

  private hasWriter({ containerIds }: Held): boolean {
    return [...containerIds].some(this.parts.isRunning);
  }

  /** A renewal counts from when it was asked for, because its answer may have been delayed for any length of time. */
  private renew(held: Held, askedAtMs: number): void {
    const { askManager, askStandby } = this.parts;
    held.askedAtMs = askedAtMs;
    held.hadWriter = this.hasWriter(held);
    for (const ask of [askManager, askStandby]) {
      const note = (isRenewed: boolean): void => {
        if (!isRenewed) return;
        held.renewedAtMs = Math.max(held.renewedAtMs, askedAtMs);
        held.endsAtMs = held.renewedAtMs + LEASE_MS;
        if (ask === askStandby) held.standbyAtMs = askedAtMs;
      };
      ask(held.lease, held.hadWriter).then(note, () => undefined);
    }
  }
}
