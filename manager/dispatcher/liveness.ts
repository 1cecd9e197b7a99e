import type { Cancel, Clock } from '../../shared/util/clock.ts';
import { remainingMs } from '../core/state/queries.ts';

/**
 * An agent reconnects within about a second of a cable coming back, and may have been heard a heartbeat before it was
 * pulled. So this outlasts a 3 s blip, and still has a lost node's tasks running elsewhere within 8 s.
 */
export const DEFAULT_NODE_TIMEOUT_MS = 6500;
/** After a manager starts, on top of the timeout: agents have to notice, and hosts boot at different speeds. */
export const START_GRACE_MS = 15_000;
/** And this for each node, since their handshakes take turns. */
export const START_GRACE_MS_PER_NODE = 5;
/** And for as long as this many come back within a timeout, since the rest may be waiting behind them. */
export const QUEUE_SIGN_NODES = 20;
/** For an agent that said goodbye: time to be upgraded or restarted. */
export const GOODBYE_GRACE_MS = 60_000;
/** When most nodes are silent at once. Moving everything onto the few that are left is worse than waiting this long. */
export const HOLD_MS = 60_000;
const HEARTBEAT_MS = 1000;
/** In a large cluster heartbeats come less often, so that they leave the manager time for its work. */
const HEARTBEAT_MS_PER_NODE = 1;
/** But no less often than this: 2 s by default, at which a 3 s blip and a redial still fit in the timeout. */
const MIN_HEARTBEATS_TO_DOWN = 3.25;
const HEARTBEATS_TO_SILENCE = 2.5;

export interface LivenessEvents {
  silent(nodeId: string): void;
  /** Repeated until `forget`, in case it couldn't be saved. */
  down(nodeId: string): void;
  /** This many nodes are silent, and none of them is declared down for now. */
  holding(count: number): void;
}

interface Watch {
  /** Infinity once the node has been reported silent. */
  silentAtMs: number;
  downAtMs: number;
  /** It said goodbye, or has been declared down, so its silence says nothing about the manager's link. */
  isAccountedFor?: boolean;
  /** It has not been heard since the manager started. */
  isExpected?: boolean;
  /** It has had its one hold. */
  wasHeld?: boolean;
  cancel?: Cancel;
}

/** Notices silence. A heartbeat only moves two numbers; a node's one timer looks at them when it fires. */
export class Liveness {
  private readonly heartbeatMs: number;
  private readonly clock: Clock;
  private readonly timeoutMs: number;
  private readonly events: LivenessEvents;
  private readonly watches = new Map<string, Watch>();
  /** When the latest of the expected nodes came back, oldest first. */
  private readonly returnsAtMs: number[] = [];
  private isHolding = false;

  constructor(clock: Clock, timeoutMs: number, events: LivenessEvents) {
    this.clock = clock;
    this.timeoutMs = timeoutMs;
    this.events = events;
    this.heartbeatMs = Math.min(HEARTBEAT_MS, timeoutMs / 6);
  }

  /** For a new connection, which keeps it. */
  heartbeatMsFor(nodeCount: number): number {
    const pacedMs = nodeCount * HEARTBEAT_MS_PER_NODE;
    return pacedMs <= HEARTBEAT_MS ? this.heartbeatMs : Math.min(pacedMs, this.timeoutMs / MIN_HEARTBEATS_TO_DOWN);
  }

  /** Starts the grace period of a node that was ready when the last manager stopped. */
  expect(nodeId: string, leftAtMs: number | undefined, nodeCount = 0): void {
    const graceMs = START_GRACE_MS + nodeCount * START_GRACE_MS_PER_NODE + this.timeoutMs;
    const promisedMs = leftAtMs === undefined ? 0 : remainingMs(leftAtMs, GOODBYE_GRACE_MS, this.clock.nowMs());
    const watch = this.watch(nodeId, graceMs, Math.max(graceMs, promisedMs));
    Object.assign(watch, { isExpected: true, isAccountedFor: leftAtMs !== undefined });
  }

  /** Gives whether the node had been reported silent. */
  heard(nodeId: string, heartbeatMs = this.heartbeatMs): boolean {
    const wasSilent = (this.watches.get(nodeId)?.silentAtMs ?? Infinity) === Infinity;
    const watch = this.watch(nodeId, HEARTBEATS_TO_SILENCE * heartbeatMs, this.timeoutMs);
    const { wasHeld } = watch;
    if (watch.isExpected && this.returnsAtMs.push(this.clock.monotonicMs()) > QUEUE_SIGN_NODES)
      this.returnsAtMs.shift();
    watch.isExpected = watch.isAccountedFor = watch.wasHeld = false;
    if (wasHeld) this.endHoldIfOver();
    return wasSilent;
  }

  /** Its connection ended, so it is silent at once. It is down no sooner than it would have been. */
  lost(nodeId: string): void {
    const watch = this.watches.get(nodeId);
    if (watch) this.silence(nodeId, watch);
  }

  saidGoodbye(nodeId: string): void {
    this.watch(nodeId, 0, Math.max(GOODBYE_GRACE_MS, this.timeoutMs)).isAccountedFor = true;
  }

  forget(nodeId: string): void {
    this.watches.get(nodeId)?.cancel?.();
    this.watches.delete(nodeId);
  }

  stop(): void {
    for (const nodeId of [...this.watches.keys()]) this.forget(nodeId);
  }

  private watch(nodeId: string, silentInMs: number, downInMs: number): Watch {
    const nowMs = this.clock.monotonicMs();
    const watch = this.watches.get(nodeId) ?? { silentAtMs: Infinity, downAtMs: Infinity };
    const sooner = nowMs + silentInMs < watch.silentAtMs;
    watch.silentAtMs = nowMs + silentInMs;
    watch.downAtMs = nowMs + downInMs;
    this.watches.set(nodeId, watch);
    if (sooner) this.arm(nodeId, watch);
    return watch;
  }

  /** The nodes that are silent for no known reason, if they are most of those that should be heard. */
  private silentMajority(): Watch[] {
    const expected = [...this.watches.values()].filter((watch) => !watch.isAccountedFor);
    const nowMs = this.clock.monotonicMs();
    const silent = expected.filter((watch) => watch.silentAtMs === Infinity || watch.silentAtMs <= nowMs);
    return silent.length >= 2 && silent.length > expected.length / 2 ? silent : [];
  }

  private holdIfMostAreSilent(): void {
    const silent = this.silentMajority().filter((watch) => !watch.wasHeld);
    for (const watch of silent) Object.assign(watch, { wasHeld: true, downAtMs: this.clock.monotonicMs() + HOLD_MS });
    if (silent.length > 1) this.events.holding(silent.length);
    this.isHolding ||= silent.length > 0;
  }

  /** Once most are back the link is fine, and the rest get the usual time to show it. */
  private endHoldIfOver(): void {
    if (!this.isHolding || this.silentMajority().length > 0) return;
    this.isHolding = false;
    for (const [nodeId, watch] of this.watches) {
      if (!watch.wasHeld) continue;
      watch.downAtMs = Math.min(watch.downAtMs, this.clock.monotonicMs() + this.timeoutMs);
      this.arm(nodeId, watch);
    }
  }

  private silence(nodeId: string, watch: Watch): void {
    if (watch.silentAtMs === Infinity) return;
    watch.silentAtMs = Infinity;
    this.events.silent(nodeId);
  }

  private arm(nodeId: string, watch: Watch): void {
    const dueMs = Math.max(this.clock.monotonicMs(), Math.min(watch.silentAtMs, watch.downAtMs));
    watch.cancel?.();
    watch.cancel = this.clock.after(dueMs - this.clock.monotonicMs(), () => {
      const nowMs = this.clock.monotonicMs();
      if (nowMs - dueMs > this.heartbeatMs) {
        // It was this process that stalled. What the node said meanwhile is still waiting to be read.
        watch.silentAtMs = Math.max(watch.silentAtMs, nowMs + this.heartbeatMs);
        watch.downAtMs = Math.max(watch.downAtMs, nowMs + this.timeoutMs);
      }
      if (watch.isExpected)
        watch.downAtMs = Math.max(
          watch.downAtMs,
          (this.returnsAtMs.at(-QUEUE_SIGN_NODES) ?? -Infinity) + this.timeoutMs,
        );
      if (nowMs >= watch.silentAtMs) this.silence(nodeId, watch);
      if (nowMs >= watch.downAtMs && !watch.isAccountedFor && !watch.wasHeld) this.holdIfMostAreSilent();
      if (nowMs >= watch.downAtMs) {
        watch.isAccountedFor = true;
        watch.downAtMs = nowMs + this.timeoutMs;
        this.events.down(nodeId);
      }
      if (this.watches.get(nodeId) === watch) this.arm(nodeId, watch);
    });
  }
}
