// The manager's part in the leases of services that have a standby. shared/model/lease.ts has the rule.

import { KILL_MARGIN_MS, LEASE_MS, type LeaseAges, Renewals } from '../../../shared/model/lease.ts';
import { GRANT_LEASES } from '../../../shared/protocol/standby.ts';
import { KeyedMutex } from '../../../shared/util/keyed-mutex.ts';
import { pause, withDeadline } from '../../../shared/util/wait.ts';
import type { Move } from '../../core/commands/volumes/moves.ts';
import { whyNotAutomatic } from '../../core/plan/failover.ts';
import { nodeNameOf } from '../../core/state/find.ts';
import { mayStage, someOf } from '../../core/state/queries.ts';
import type { Change } from '../../core/state/records.ts';
import type { State } from '../../core/state/state.ts';
import type { Standby } from '../../core/state/volumes.ts';
import { usersOf } from '../../core/storage/repinning.ts';
import { callNode } from '../../dispatcher/call-node.ts';
import { runWorker, type WorkerContext } from '../run.ts';
import type { CopyProgress } from './copy.ts';

const ANSWER_TIMEOUT_MS = 10_000;
const POLL_MS = 250;

/** The leases that may be renewed. One is revoked while its data is being taken from its node without that node's help. */
function renewable(state: State): Standby[] {
  const { standby, volumeMove } = state.volumes.tables;
  const isRevoked = ({ service, liveNodeId }: Standby): boolean =>
    someOf(
      volumeMove.values(),
      (move) => move.staged?.isSourceLost === true && move.fromNodeId === liveNodeId && move.services.includes(service),
    );
  return [...standby.values()].filter((each) => each.isLeased && !isRevoked(each));
}

export class Leases {
  private readonly parts: WorkerContext;
  private readonly renewals: Renewals;
  /** One call at a time for each node, so that an older list can't overtake a newer one. */
  private readonly mutex = new KeyedMutex();
  private active = AbortSignal.abort();

  constructor(parts: WorkerContext) {
    this.parts = parts;
    const { clock, loop, dispatcher, state } = parts;
    this.renewals = new Renewals(() => clock.monotonicMs());
    dispatcher.onConnect((nodeId) => state.pins.tables.pin.size > 0 && this.tellSoon(nodeId));
    runWorker(parts, (signal) => {
      this.active = signal;
      signal.addEventListener(
        'abort',
        loop.listen((changes) => this.noteChanges(changes)),
      );
    });
  }

  /** Answers a lease keeper. */
  renew(state: State, nodeId: string, id: string, isRunning: boolean): boolean {
    const isRenewed =
      !this.active.aborted && renewable(state).some((each) => each.leaseId === id && each.liveNodeId === nodeId);
    if (isRenewed) this.renewals.note(id, isRunning);
    return isRenewed;
  }

  /** As far as this manager knows, which may be less than the standby does. */
  ownAgesOf({ leaseId }: Standby): LeaseAges {
    return this.renewals.agesOf(leaseId);
  }

  /** Tells the standby's node which leases it may renew, and gives this lease's ages by both nodes' knowledge. */
  async agesOf(standby: Standby): Promise<LeaseAges> {
    const theirs = await this.tell(standby.nodeId ?? '', standby.leaseId);
    const ours = this.ownAgesOf(standby);
    return {
      renewedMs: Math.min(ours.renewedMs, theirs.renewedMs),
      runningMs: Math.min(ours.runningMs, theirs.runningMs),
    };
  }

  /** Waits until the tasks on a move's lost source have stopped, or until their lease has run out. */
  async awaitEnd({ volumes, services, fromNodeId }: Move, progress: CopyProgress, signal: AbortSignal): Promise<void> {
    const { loop, clock } = this.parts;
    const standbys = await loop.read((state) => [
      ...new Set(services.flatMap((name) => state.volumes.standbyOf(name) ?? [])),
    ]);
    for (const standby of standbys.filter(({ isLeased, liveNodeId }) => isLeased && liveNodeId === fromNodeId)) {
      const { renewedMs } = await this.agesOf(standby);
      const endMs = clock.monotonicMs() + LEASE_MS + KILL_MARGIN_MS - renewedMs;
      while (clock.monotonicMs() < endMs) {
        signal.throwIfAborted();
        const isRunning = await loop.read((state) => {
          Object.assign(progress, {
            state: 'waiting',
            reason: `the lease of ${nodeNameOf(state, fromNodeId)} has to run out`,
          });
          return (
            !state.nodes.get(fromNodeId) || volumes.some((volume) => usersOf(state, volume, fromNodeId).length > 0)
          );
        });
        if (!isRunning) break;
        await pause(clock, Math.min(POLL_MS, endMs - clock.monotonicMs()), signal);
      }
    }
  }

  /**
   * Why an automatic failover may not go on. Until the standby was told of it, which a manager's death can put off for
   * long, the service may have run again. No manager has renewed the lease since.
   */
  async lateObjectionTo({ services, staged }: Move): Promise<string | undefined> {
    const { loop } = this.parts;
    const standby = staged?.isAutomatic && (await loop.read((state) => state.volumes.standbyOf(services[0] ?? '')));
    if (!standby) return undefined;
    const { runningMs } = await this.tell(standby.nodeId ?? '', standby.leaseId);
    return loop.read((state, nowMs) => whyNotAutomatic(state, standby, nowMs - runningMs));
  }

  private noteChanges(changes: Change[]): void {
    const nodeIds = new Set<string | undefined>();
    for (const { kind, before, after } of changes) {
      const isSame =
        kind === 'standby' &&
        before?.leaseId === after?.leaseId &&
        before?.nodeId === after?.nodeId &&
        before?.isLeased === after?.isLeased;
      if (kind === 'standby' && !isSame) nodeIds.add(before?.nodeId).add(after?.nodeId);
      if (kind === 'volumeMove' && !after && before?.staged?.isSourceLost)
        for (const name of before.services) nodeIds.add(this.parts.state.volumes.standbyOf(name)?.nodeId);
    }
    for (const nodeId of nodeIds) if (nodeId) this.tellSoon(nodeId);
  }

  /** A failure is mended by the standby's next copy, which tells the node again. */
  private tellSoon(nodeId: string): void {
    this.tell(nodeId).catch((error: unknown) =>
      this.parts.log.debug({ err: error, nodeId }, "can't tell a node its leases"),
    );
  }

  private tell(nodeId: string, about?: string): Promise<LeaseAges> {
    const { loop, clock } = this.parts;
    return this.mutex.take(nodeId, async () => {
      const { node, ids } = await loop.read((state) => ({
        node: state.nodes.get(nodeId),
        ids: renewable(state).flatMap((each) => (each.nodeId === nodeId ? each.leaseId : [])),
      }));
      this.active.throwIfAborted();
      if (!node || !mayStage(node)) throw new Error('its standby has no node that renews leases');
      return withDeadline(clock, ANSWER_TIMEOUT_MS, (signal) =>
        callNode(this.parts, node, { call: GRANT_LEASES, params: { ids, about }, signal }),
      );
    });
  }
}
