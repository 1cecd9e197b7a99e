// Going back to the original that a volume move left on its source node.

import type { MoveRequest, MoveView } from '../../../../shared/api/volumes.ts';
import { shortVolumeName } from '../../../../shared/model/storage.ts';
import { Refusal, Unconfirmed } from '../../../../shared/util/errors.ts';
import { findNode, nodeNameOf } from '../../state/find.ts';
import { isAnswering, isWanted } from '../../state/queries.ts';
import type { Node } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { retire } from '../../state/tasks.ts';
import type { Transaction } from '../../state/transaction.ts';
import { setAsideKey } from '../../state/volumes.ts';
import { updateInventory } from '../../storage/inventory.ts';
import { allLocations, chooseLocation, isLive } from '../../storage/locations.ts';
import { awaitMark, markMove, markOf } from '../../storage/marks.ts';
import { commandToUse, destinationOf, latestOriginal } from '../../storage/messages.ts';
import { dataNamed, dataNameOf, describe, isKnownEmpty } from '../../storage/mounts.ts';
import { pinsOf, repin, usersOf } from '../../storage/repinning.ts';
import { endMove, supersede } from './moves.ts';

/** What the nodes have just been asked, and whether the user has confirmed the risks. */
export interface Findings {
  /** The nodes that failed to report their inventory. */
  unheard?: Node[];
  /** The originals on the chosen node whose files have changed since they were set aside. */
  changed?: string[];
  /** The originals there that its agent can't read. */
  unread?: string[] | undefined;
  isForced?: boolean;
}

/** The originals on a node that may go back with this one, itself included, and the times of their marks. */
export function markedOriginals(state: State, volume: string, nodeId: string): { name: string; atMs: number }[] {
  const names = [...state.nodes.keys()].flatMap((from) => volumesMovedWith(state, volume, from, nodeId));
  return [...new Set(names)].flatMap((name) => {
    const mark = markOf(state, nodeId, name);
    return mark && hasOriginal(state, nodeId, name) ? { name, atMs: mark.atMs } : [];
  });
}

function hasOriginal(state: State, nodeId: string, volume: string): boolean {
  return state.volumes.setAsideByNode.of(nodeId).get(volume)?.what === 'original';
}

/**
 * The volume, and the other volumes of its slots that were moved with it. Half of a database must not go back alone.
 */
function volumesMovedWith(state: State, volume: string, fromNodeId: string, toNodeId: string): string[] {
  const volumes = new Set([volume]);
  const pins = [...state.pins.byNode.of(fromNodeId).values()];
  for (const each of volumes) {
    const slots = new Set(pinsOf(state, each, fromNodeId).map(({ service, slot }) => `${service}/${slot}`));
    for (const pin of pins) {
      const name = dataNameOf(state.nodes.get(fromNodeId), pin);
      if (slots.has(`${pin.service}/${pin.slot}`) && hasOriginal(state, toNodeId, name)) volumes.add(name);
    }
  }
  return [...volumes].sort();
}

/** Refuses an original that has been emptied, unless the copy in use has no files either. */
function checkHasFiles(state: State, volume: string, to: Node, fromNodeId: string | undefined): void {
  const { isEmptied, rival } = state.volumes.setAsideByNode.of(to.id).get(volume) ?? {};
  const data = dataNamed(volume);
  // After a restore, the user chooses between copies that were never given up.
  if (!isEmptied || rival !== undefined || isKnownEmpty(state, fromNodeId, data)) return;
  throw new Refusal(
    'conflict',
    `the original of ${describe(data)} on ${to.name} has no files, so its service would start empty; put its files back, or, only if it never had any, create an empty file in it`,
  );
}

/**
 * Makes the original on `request.to` the live volume again. Nothing is copied or deleted, so this works when the node
 * with the live copy is dead.
 */
export function useOriginal(
  tx: Transaction,
  volume: string,
  request: MoveRequest,
  actor: string,
  { unheard = [], changed = [], unread = [], isForced = false }: Findings = {},
): MoveView {
  const { state } = tx;
  const { tables } = state.volumes;
  const to = findNode(state, request.to);
  if (!hasOriginal(state, to.id, volume)) {
    const prefix = `${shortVolumeName(volume)}-superseded-`;
    const kept = [...state.volumes.setAsideByNode.of(to.id).keys()]
      .filter((name) => name.startsWith(prefix))
      .sort()
      .at(-1);
    const hint = kept
      ? `; what was replaced there is in ${kept}, and "Go back to superseded data" in docs/data.md has the steps`
      : '';
    throw new Refusal('conflict', `${to.name} has no original of ${volume} from a move${hint}`);
  }
  if (!isAnswering(state, to.id) || unheard.some(({ id }) => id === to.id))
    throw new Refusal('conflict', `${to.name} is not answering`);
  // If a restore could not tell which copy is live, slots are pinned to copies that are set aside. Those count as live
  // here.
  const { rival } = tables.setAside.get(setAsideKey({ nodeId: to.id, volume })) ?? {};
  const live = allLocations(state, true).filter(
    (location) =>
      location.name === volume &&
      (isLive(location) || (location.nodeId !== to.id && (location.pinned.length > 0 || location.node === rival))),
  );
  const pinned = live.filter((location) => location.pinned.length > 0);
  const choices = request.from === undefined && pinned.length > 0 ? pinned : live;
  const from = live.length > 0 ? chooseLocation(choices, volume, request.from, '--from') : undefined;
  const pinnedOn = pinsOf(state, volume, to.id).length > 0 && !from?.pinned.length ? to.id : from?.nodeId;
  const volumes = pinnedOn ? volumesMovedWith(state, volume, pinnedOn, to.id) : [volume];
  const moving = volumes.find((name) => tables.volumeMove.get(name));
  if (moving)
    throw new Refusal('conflict', `${moving} is being moved; "berth volume move ${moving} --cancel" stops that`);
  for (const name of volumes) checkHasFiles(state, name, to, from?.nodeId);
  const risks = volumes.flatMap((name) => {
    const original = `the original of ${describe(dataNamed(name))} on ${to.name}`;
    if (changed.includes(name))
      return `files in ${original} were deleted, added or changed after it went out of use, so its service may start without some of its data`;
    if (!unread.includes(name)) return [];
    return `Berth can't tell whether ${original} is still whole, since the agent may not read its files, or can't list them all in time`;
  });
  if (risks.length > 0 && !isForced) throw new Unconfirmed(risks);

  const latest = rival === undefined ? latestOriginal(state, volume) : undefined;
  const newerOn = from?.node ?? destinationOf(state, { volume, nodeId: to.id });
  const services = new Set<string>();
  for (const name of volumes) {
    tables.setAside.delete(setAsideKey({ nodeId: to.id, volume: name }));
    updateInventory(tx, to.id, name, { name, driver: 'local', isLocal: true });
    tx.emit({
      type: 'volume.reverted',
      message: `the volume ${name} is the original on ${to.name} again`,
      node: to.name,
      actor,
    });
    if (!from) {
      markMove(tx, name, { liveNodeId: to.id, oldRole: 'superseded' });
      continue;
    }
    for (const { service } of pinsOf(state, name, from.nodeId)) if (state.services.get(service)) services.add(service);
    for (const task of usersOf(state, name, from.nodeId).filter(isWanted))
      retire(tx, task, `${name} went back to its original on ${to.name}`);
    supersede(tx, from.nodeId, name, to.id);
    repin(tx, name, from.nodeId, to.id);
  }
  for (const name of volumes) awaitMark(tx, to.id, name);
  const left = (node: string): string =>
    rival === undefined
      ? `what was written on ${node} since the move is not in the original; it stays there, unused`
      : `the copy on ${node} stays there, unused`;
  const warnings = newerOn === undefined ? risks : [...risks, left(newerOn)];
  if (latest && latest.nodeId !== to.id) {
    const node = nodeNameOf(state, latest.nodeId);
    const useIt = commandToUse(state, latest);
    warnings.push(`the copy on ${node} was in use later than that on ${to.name}; ${useIt} goes to it`);
  }
  const route = { volumes, from: from?.node ?? 'no node', to: to.name, services: [...services].sort() };
  return endMove(tx, {
    id: tx.random.id(),
    kind: 'move',
    ...route,
    state: 'moved',
    copiedBytes: 0,
    reason: null,
    warnings,
  });
}
