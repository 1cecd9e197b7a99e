import type { Cancel, Clock } from '../../shared/util/clock.ts';
import { remainingMs } from '../core/state/queries.ts';

/**
 * An agent reconnects within about a second of its link coming back, and may last have been heard a heartbeat before
 * the link failed. So this outlasts a 3 s outage, and still has a lost node's tasks running elsewhere within 8 s.
 */
export const DEFAULT_NODE_TIMEOUT_MS = 6500;
/**
 * Added to the timeout after a manager starts, since agents have to notice the start, and hosts boot at different
 * speeds.
 */
export const START_GRACE_MS = 15_000;
/** Added to that grace for each node, since the manager makes their TLS handshakes one at a time. */
const START_GRACE_MS_PER_NODE = 5;
/** The grace goes on while this many nodes reconnect within one timeout, since the others may be queued behind them. */
export const RECONNECT_QUEUE_NODES = 20;
/** The timeout for an agent that said goodbye. It is enough for an upgrade or a restart. */
const GOODBYE_GRACE_MS = 60_000;
/**
 * How long no node is declared down when most fall silent at once. The fault may be the manager's own link, and moving
 * everything onto the few nodes left would be worse than waiting.
 */
const HOLD_MS = 60_000;
const HEARTBEAT_MS = 1000;
/** In a large cluster heartbeats come less often, so that they leave the manager time for its work. */
const HEARTBEAT_MS_PER_NODE = 1;
/**
 * At least this many heartbeats fit in a timeout. By default that is one in 2 s, which leaves time to redial after a 3
 * s outage.
 */
const MIN_HEARTBEATS_TO_DOWN = 3.25;
/** A node is silent after this many heartbeat intervals without a message. */
const HEARTBEATS_TO_SILENCE = 2.5;

export interface LivenessEvents {
  silent(nodeId: string): void;
  /** Repeated until `forget` is called, in case the change couldn't be saved. */
  down(nodeId: string): void;
  /** This many nodes are silent, and none of them is declared down for now. */
  holding(count: number): void;
}

/** The deadlines of one node, on the monotonic clock. */
interface Watch {
  nodeId: string;
  /** Infinity once the node has been reported silent. */
  silentAtMs: number;
  downAtMs: number;
  /** The node said goodbye or was declared down, so its silence says nothing about the manager's link. */
  isAccountedFor?: boolean;
  /** The node has not been heard since the manager started. */
  isExpected?: boolean;
  /** The node has had its `HOLD_MS`, which it gets only once for each silence. */
  wasHeld?: boolean;
  cancel?: Cancel;
}

const isReportedSilent = (watch: Watch): boolean => watch.silentAtMs === Infinity;

/**
 * Notices when nodes fall silent, and declares them down. A heartbeat only moves a node's two deadlines. The node's one
 * timer checks them when it fires.
 */
export class Liveness {
  private readonly heartbeatMs: number;
  private readonly clock: Clock;
  private readonly timeoutMs: number;
  private readonly events: LivenessEvents;
  private readonly watches = new Map<string, Watch>();
  /** When the last few expected nodes reconnected, oldest first. */
  private readonly reconnectsAtMs: number[] = [];
  private isHolding = false;

  constructor(clock: Clock, timeoutMs: number, events: LivenessEvents) {
    this.clock = clock;
    this.timeoutMs = timeoutMs;
    this.events = events;
    this.heartbeatMs = Math.min(HEARTBEAT_MS, timeoutMs / 6);
  }

  /** The heartbeat interval for a new connection, which keeps that interval for its life. */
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

  /** Notes a message from a node. Returns whether the node had been silent or unknown. */
  heard(nodeId: string, heartbeatMs = this.heartbeatMs): boolean {
    const before = this.watches.get(nodeId);
    const wasSilent = !before || isReportedSilent(before);
    const watch = this.watch(nodeId, HEARTBEATS_TO_SILENCE * heartbeatMs, this.timeoutMs);
    const { wasHeld, isExpected } = watch;
    if (isExpected) this.reconnectsAtMs.push(this.clock.monotonicMs());
    if (this.reconnectsAtMs.length > RECONNECT_QUEUE_NODES) this.reconnectsAtMs.shift();
    watch.isExpected = watch.isAccountedFor = watch.wasHeld = false;
    if (wasHeld) this.endHoldIfOver();
    return wasSilent;
  }

  /** A node whose connection has ended is silent at once, but is down no sooner than it would have been. */
  lost(nodeId: string): void {
    const watch = this.watches.get(nodeId);
    if (watch) this.reportSilent(watch);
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

  /** Sets a node's deadlines. A timer that would fire too early is left alone, since it sets itself again. */
  private watch(nodeId: string, silentInMs: number, downInMs: number): Watch {
    const nowMs = this.clock.monotonicMs();
    const watch = this.watches.get(nodeId) ?? { nodeId, silentAtMs: Infinity, downAtMs: Infinity };
    const isSooner = nowMs + silentInMs < watch.silentAtMs;
    watch.silentAtMs = nowMs + silentInMs;
    watch.downAtMs = nowMs + downInMs;
    this.watches.set(nodeId, watch);
    if (isSooner) this.setTimer(watch);
    return watch;
  }

  private setTimer(watch: Watch): void {
    const nowMs = this.clock.monotonicMs();
    const dueMs = Math.max(nowMs, Math.min(watch.silentAtMs, watch.downAtMs));
    watch.cancel?.();
    watch.cancel = this.clock.after(dueMs - nowMs, () => {
      this.checkDeadlines(watch, dueMs);
      if (this.watches.get(watch.nodeId) === watch) this.setTimer(watch);
    });
  }

  /** The order matters: each reason to wait longer moves a deadline before that deadline is acted on. */
  private checkDeadlines(watch: Watch, dueMs: number): void {
    const nowMs = this.clock.monotonicMs();
    const hasManagerStalled = nowMs - dueMs > this.heartbeatMs;
    if (hasManagerStalled) this.waitForUnreadMessages(watch, nowMs);
    if (watch.isExpected) this.waitForReconnectQueue(watch);
    if (nowMs >= watch.silentAtMs) this.reportSilent(watch);
    if (nowMs >= watch.downAtMs && !watch.isAccountedFor && !watch.wasHeld) this.holdIfMostAreSilent();
    if (nowMs >= watch.downAtMs) this.reportDown(watch, nowMs);
  }

  /** The timer fired late, so the node's heartbeats may still be waiting in its socket. */
  private waitForUnreadMessages(watch: Watch, nowMs: number): void {
    watch.silentAtMs = Math.max(watch.silentAtMs, nowMs + this.heartbeatMs);
    watch.downAtMs = Math.max(watch.downAtMs, nowMs + this.timeoutMs);
  }

  /** While many nodes are still reconnecting after the manager's start, this one may be queued behind them. */
  private waitForReconnectQueue(watch: Watch): void {
    const busySinceMs = this.reconnectsAtMs.at(-RECONNECT_QUEUE_NODES);
    if (busySinceMs !== undefined) watch.downAtMs = Math.max(watch.downAtMs, busySinceMs + this.timeoutMs);
  }

  private reportSilent(watch: Watch): void {
    if (isReportedSilent(watch)) return;
    watch.silentAtMs = Infinity;
    this.events.silent(watch.nodeId);
  }

  private reportDown(watch: Watch, nowMs: number): void {
    watch.isAccountedFor = true;
    watch.downAtMs = nowMs + this.timeoutMs;
    this.events.down(watch.nodeId);
  }

  /** The nodes that are silent for no known reason, if they are most of those that should be heard. Otherwise none. */
  private silentMajority(): Watch[] {
    const expected = [...this.watches.values()].filter((watch) => !watch.isAccountedFor);
    const nowMs = this.clock.monotonicMs();
    const silent = expected.filter((watch) => isReportedSilent(watch) || watch.silentAtMs <= nowMs);
    return silent.length >= 2 && silent.length > expected.length / 2 ? silent : [];
  }

  private holdIfMostAreSilent(): void {
    const silent = this.silentMajority().filter((watch) => !watch.wasHeld);
    for (const watch of silent) Object.assign(watch, { wasHeld: true, downAtMs: this.clock.monotonicMs() + HOLD_MS });
    if (silent.length > 1) this.events.holding(silent.length);
    this.isHolding ||= silent.length > 0;
  }

  /** Once most nodes are back, the manager's link is fine, and the others get only the usual timeout. */
  private endHoldIfOver(): void {
    if (!this.isHolding || this.silentMajority().length > 0) return;
    this.isHolding = false;
    for (const watch of this.watches.values()) {
      if (!watch.wasHeld) continue;
      watch.downAtMs = Math.min(watch.downAtMs, this.clock.monotonicMs() + this.timeoutMs);
      this.setTimer(watch);
    }
  }
}
