// Chooses a standby's node, and checks a failover against the manager's own records.

import { DEFAULT_MAX_LAG_MS } from '../../../shared/model/copies.ts';
import { isVolumeName } from '../../../shared/model/storage.ts';
import { SINCE } from '../../../shared/protocol/gates.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { formatDuration } from '../../../shared/util/quantity.ts';
import type { Move } from '../commands/volumes/moves.ts';
import { liveDataOf } from '../commands/volumes/standbys.ts';
import { findService, nodeNameOf } from '../state/find.ts';
import { isAnswering, mayStage, remainingMs, someOf } from '../state/queries.ts';
import type { Node } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Standby } from '../state/volumes.ts';
import type { DataSet } from '../storage/data-sets.ts';
import { hasVolume } from '../storage/inventory.ts';
import { whyNoStandby } from '../storage/messages.ts';
import { isPartOf, pinsOf } from '../storage/repinning.ts';
import { misfitOn, targetsFor } from './volume-move.ts';

/** A standby's node that has been down for this long is replaced, if another suits. A reboot takes far less. */
const REPLACE_AFTER_MS = 600_000;
/** How many nodes are tried for a standby at a time. Each try is a dry run. */
const MAX_TRIED = 10;

/** The data that the standby's node has to be sent. */
export function dataFor(state: State, { service: name }: Standby): DataSet | undefined {
  const service = state.services.get(name);
  return service?.standby && liveDataOf(state, service);
}

/** Why the standby's services could not take the data over on that node. */
export function objectionTo(state: State, nowMs: number, standby: Standby, node: Node): string | undefined {
  const set = dataFor(state, standby);
  if (!set)
    return `${standby.service} is not deployed with x-berth.standby; deploy it with that key again to use its copy`;
  if (!mayStage(node)) return `${node.name} needs agent ${SINCE.staging}`;
  const taken = set.names.find((name) => isVolumeName(name) && hasVolume(state.volumes.inventories.get(node.id), name));
  return taken ? `${node.name} has another volume named ${taken}` : misfitOn(state, nowMs, set, node, true);
}

/**
 * The node that should keep the copy, and what is wrong with that choice. `refusals` are what nodes have answered when they
 * were asked to, by node id. The present node stays unless it is unfit and another is not.
 */
export function chooseStandbyNode(
  state: State,
  nowMs: number,
  standby: Standby,
  refusals: ReadonlyMap<string, string>,
): { nodeId: string | undefined; problem?: string | undefined } {
  const [live, present, set] = [
    state.nodes.get(standby.liveNodeId),
    state.nodes.get(standby.nodeId),
    dataFor(state, standby),
  ];
  if (!live || !set || !isAnswering(state, live.id)) return { nodeId: present?.id };
  if (!mayStage(live)) return { nodeId: present?.id, problem: `${live.name} needs agent ${SINCE.staging}` };
  const objection = (node: Node): string | undefined =>
    refusals.get(node.id) ?? objectionTo(state, nowMs, standby, node);
  const isAway = present !== undefined && !isAnswering(state, present.id);
  const problem = present && (isAway ? `${present.name} is not answering` : objection(present));
  const mayReturn =
    isAway && present.availability !== 'drain' && remainingMs(present.downAtMs ?? nowMs, REPLACE_AFTER_MS, nowMs) > 0;
  if (present && (!problem || mayReturn)) return { nodeId: present.id, problem };

  // A project's services fail over to one node if they can. The manager's host comes last: see `needsLease`.
  const stack = state.services.get(standby.service)?.stack;
  const isOfStack = (other: Standby): boolean =>
    state.services.get(other.service)?.stack === stack && other !== standby;
  const rank = ({ id, role }: Node): number =>
    (role === 'manager' ? 2 : 0) +
    (someOf(state.volumes.tables.standby.values(), (other) => other.nodeId === id && isOfStack(other)) ? 0 : 1);
  const others = targetsFor(state, set)
    .filter(({ id }) => id !== present?.id)
    .sort((a, b) => rank(a) - rank(b));
  const objections: string[] = [];
  for (const node of others.slice(0, MAX_TRIED)) {
    const found = objection(node);
    if (!found) return { nodeId: node.id };
    objections.push(found);
  }
  return {
    nodeId: present?.id,
    problem: problem ?? `no other node can be its standby: ${objections.slice(0, 3).join('; ') || 'none is active'}`,
  };
}

function refuse(message: string): never {
  throw new Refusal('conflict', message);
}

/** The standby that a failover of this service goes to. Refuses if its node can't take the service. */
export function standbyToPromote(
  state: State,
  nowMs: number,
  name: string,
): { standby: Standby; to: Node; set: DataSet } {
  const service = findService(state, name);
  const standby = state.volumes.standbyOf(service.name);
  if (!standby)
    refuse(
      `${service.name} has no standby: ${service.standby ? whyNoStandby(service) : 'give it x-berth.standby, and deploy'}`,
    );
  const [to, set] = [state.nodes.get(standby.nodeId), dataFor(state, standby)];
  if (!to) refuse(`${service.name} has no standby: ${standby.problem ?? 'no node has been chosen yet'}`);
  if (!isAnswering(state, to.id)) refuse(`${to.name}, the standby of ${service.name}, is not answering`);
  const objection = objectionTo(state, nowMs, standby, to);
  if (objection || !set) refuse(objection ?? 'it has no data');
  return { standby, to, set };
}

/** A failover to the standby's last whole copy, which asks nothing of the live node. */
export function failoverToCopy(
  state: State,
  nowMs: number,
  name: string,
): { standby: Standby; move: Omit<Move, 'id' | 'actor'>; asOfMs: number } {
  const { standby, to, set } = standbyToPromote(state, nowMs, name);
  const { copy, services, liveNodeId: fromNodeId, stagingId } = standby;
  if (!copy)
    refuse(
      `${to.name} has no whole copy of the data of ${standby.service}; if its node is lost, "berth snapshot restore ${standby.service}" goes back to a snapshot`,
    );
  const { asOfMs, sources } = copy;
  const written = sources.filter(({ isReadOnly }) => !isReadOnly).map((source) => source.name);
  const isCopied = (data: string): boolean => written.some((each) => isPartOf(each, data));
  const lacking = set.names.find((data) => !isCopied(data) && pinsOf(state, data, fromNodeId).length > 0);
  if (lacking) refuse(`the copy on ${to.name} is from before ${standby.service} had ${lacking}`);
  const volumes = [...new Set([...written, ...set.names.filter(isCopied)])].sort();
  const staged = { kind: 'failover', stagingId, step: 'stopping', sources, isSourceLost: true, asOfMs } as const;
  return { standby, asOfMs, move: { volumes, services, fromNodeId, toNodeId: to.id, staged } };
}

/** What the user confirms before a failover to the last copy. `cause` says why no last pass can be made. */
export function failoverRisks(
  state: State,
  nowMs: number,
  { service, liveNodeId, nodeId, copy }: Standby,
  cause: string,
): string[] {
  const [from, to] = [nodeNameOf(state, liveNodeId), nodeNameOf(state, nodeId)];
  const age = formatDuration(Math.max(1000, Math.round((nowMs - (copy?.asOfMs ?? 0)) / 1000) * 1000));
  return [
    `${cause}, so ${service} would go on from the copy on ${to}, which is ${age} old; whatever ${from} has that is newer stays there, as superseded`,
    ...(copy?.isLeased || isAnswering(state, liveNodeId)
      ? []
      : [`${service} may still be running on ${from}; switch that node off first`]),
  ];
}

/** Why a copy may not be promoted unattended, if the service last ran at `lastRunMs`. */
export function whyNotAutomatic(state: State, { service, copy }: Standby, lastRunMs: number): string | undefined {
  const maxLagMs = state.services.get(service)?.standby?.maxLagMs ?? DEFAULT_MAX_LAG_MS;
  if (!copy?.isLeased) return 'its standby has no whole copy yet';
  if (lastRunMs - copy.asOfMs <= maxLagMs) return undefined;
  return `its standby's copy was older than max_lag, ${formatDuration(maxLagMs)}, when the node was lost; "berth failover ${service}" takes it anyway`;
}
