// Keeps a `Standby` record for the data of each service that asks for one. manager/core/plan/failover.ts chooses the node
// and checks failovers, and manager/workers/volumes/standby.ts makes the copies.

import { sameContent } from '../../../../shared/util/canonical.ts';
import { nodeNameOf } from '../../state/find.ts';
import { isAnswering, someOf } from '../../state/queries.ts';
import type { Change, Service } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import type { Transaction } from '../../state/transaction.ts';
import type { Standby, VolumeMove } from '../../state/volumes.ts';
import { staleAreaKey } from '../../state/volumes.ts';
import { type DataSet, dataSetOf, servicesOf } from '../../storage/data-sets.ts';
import { dataNamed, dataNameOf, isSoleReplica, presenceOn } from '../../storage/mounts.ts';
import { pinsHolding } from '../../storage/pinning.ts';

/** The data that a service's one replica is pinned to, with all that has to go to another node with it. */
export function liveDataOf(state: State, service: Service): DataSet | undefined {
  const pins = isSoleReplica(service) ? pinsHolding(state, service.spec, String(service.skippedSlots.length + 1)) : [];
  const [pin] = pins;
  if (!pin || pins.some(({ nodeId }) => nodeId !== pin.nodeId)) return undefined;
  const node = state.nodes.get(pin.nodeId);
  return dataSetOf(
    state,
    pin.nodeId,
    pins.map((each) => dataNameOf(node, each)),
    { to: 'any node' },
  );
}

/**
 * Whether the services must run under a lease. A standby on the manager's host is lost together with the manager, which
 * would end the lease. Only an automatic failover is worth that.
 */
function needsLease(state: State, { service, nodeId }: Standby): boolean {
  const node = state.nodes.get(nodeId);
  return node !== undefined && (node.role !== 'manager' || state.services.get(service)?.standby?.failover === 'auto');
}

/** A failover needs the copy, and has to wait for the lease, whatever is deployed meanwhile. */
function isFailingOver(state: State, { stagingId }: Standby): boolean {
  return someOf(state.volumes.tables.volumeMove.values(), ({ staged }) => staged?.stagingId === stagingId);
}

export function putStandby({ state, nowMs }: Transaction, standby: Standby): void {
  const isLeased = needsLease(state, standby) || (standby.isLeased && isFailingOver(state, standby));
  const copy = standby.copy && { ...standby.copy, isLeased: standby.copy.isLeased && isLeased };
  const { standby: table } = state.volumes.tables;
  const problemSinceMs = standby.problem ? (table.get(standby.service)?.problemSinceMs ?? nowMs) : undefined;
  const next = { ...standby, isLeased, copy, problemSinceMs };
  if (!sameContent(next, table.get(standby.service))) table.put(next);
}

/** Has the nodes in `nodeIds` remove their staging areas of this standby. */
function discardAreas({ state }: Transaction, { stagingId }: Standby, nodeIds: (string | undefined)[]): void {
  for (const node of nodeIds.flatMap((id) => state.nodes.get(id) ?? []))
    state.volumes.tables.staleArea.put({ nodeId: node.id, stagingId });
}

/** Gives the standby another node, which starts with no copy. */
export function relocateStandby(tx: Transaction, standby: Standby, nodeId: string | undefined): void {
  if (nodeId === standby.nodeId) return;
  discardAreas(tx, standby, [standby.nodeId]);
  if (nodeId) tx.state.volumes.tables.staleArea.delete(staleAreaKey({ nodeId, stagingId: standby.stagingId }));
  putStandby(tx, { ...standby, nodeId, copy: undefined, problem: undefined, sinceMs: tx.nowMs });
  const message = `${standby.service} has its standby on ${nodeNameOf(tx.state, nodeId)}`;
  if (nodeId)
    tx.emit({ type: 'standby.placed', message, service: standby.service, node: nodeNameOf(tx.state, nodeId) });
}

/** The data has gone to another node, or was replaced, so the copy is of other data. The copies now go the other way. */
function restart(tx: Transaction, standby: Standby, liveNodeId: string): void {
  const isReversed = standby.nodeId === liveNodeId;
  const nodeId = isReversed ? tx.state.nodes.get(standby.liveNodeId)?.id : standby.nodeId;
  if (!isReversed && liveNodeId !== standby.liveNodeId) discardAreas(tx, standby, [standby.liveNodeId]);
  tx.state.volumes.tables.staleArea.delete(staleAreaKey({ nodeId: liveNodeId, stagingId: standby.stagingId }));
  putStandby(tx, {
    ...standby,
    liveNodeId,
    nodeId,
    leaseId: tx.random.id() + tx.random.id(),
    copy: undefined,
    problem: undefined,
    sinceMs: tx.nowMs,
  });
}

/** Call this when a move, failover or restore has been finished. */
export function followMove(
  tx: Transaction,
  { services, fromNodeId, toNodeId }: Pick<VolumeMove, 'services' | 'fromNodeId' | 'toNodeId'>,
): void {
  for (const standby of new Set(services.flatMap((name) => tx.state.volumes.standbyOf(name) ?? [])))
    if (standby.liveNodeId === fromNodeId) restart(tx, standby, toNodeId);
}

/** Whether the standby's copy may be the only one. It then outlasts its service, as a pin does. */
function mayBeLastCopy(state: State, { copy, liveNodeId, nodeId }: Standby): boolean {
  if (!copy || !state.nodes.get(nodeId)) return false;
  const live = state.nodes.get(liveNodeId);
  const isPinned = (name: string): boolean =>
    [...state.pins.byNode.of(liveNodeId).values()].some((pin) => dataNameOf(live, pin) === name);
  const isOutOfReach = (name: string): boolean =>
    !live || !isAnswering(state, live.id) || presenceOn(state, live, dataNamed(name)) === 'missing';
  return copy.sources.some(({ name }) => isPinned(name) && isOutOfReach(name));
}

export function concernsStandbys(state: State, change: Change): boolean {
  if (state.servicesWithStandby.size + state.volumes.tables.standby.size === 0) return false;
  return ['service', 'pin', 'node', 'stock', 'volumeMove'].includes(change.kind);
}

/** Brings the records in step with the services that ask for a standby, and with where their data is. */
export function reviewStandbys(tx: Transaction): void {
  const { state } = tx;
  const { standby: table } = state.volumes.tables;
  const unclaimed = new Set(table.values());
  const covered = new Set<string>();
  for (const service of [...state.servicesWithStandby.values()].sort((a, b) => (a.name < b.name ? -1 : 1))) {
    const set = covered.has(service.name) ? undefined : liveDataOf(state, service);
    if (!set) continue;
    const services = servicesOf(state, set);
    for (const name of services) covered.add(name);
    const before = table.get(service.name) ?? [...unclaimed].find((each) => each.services.includes(service.name));
    if (before) unclaimed.delete(before);
    if (before && before.service !== service.name) table.delete(before.service);
    const [stagingId, leaseId] = before
      ? [before.stagingId, before.leaseId]
      : [tx.random.id(), tx.random.id() + tx.random.id()];
    const standby = {
      isLeased: false,
      liveNodeId: set.nodeId,
      sinceMs: tx.nowMs,
      ...before,
      service: service.name,
      services,
      stagingId,
      leaseId,
    };
    if (standby.liveNodeId !== set.nodeId) restart(tx, standby, set.nodeId);
    else if (standby.nodeId && !state.nodes.get(standby.nodeId)) relocateStandby(tx, standby, undefined);
    else putStandby(tx, standby);
  }
  for (const standby of unclaimed) {
    if (mayBeLastCopy(state, standby) || isFailingOver(state, standby)) continue;
    discardAreas(tx, standby, [standby.liveNodeId, standby.nodeId]);
    table.delete(standby.service);
  }
}
