// Brings a restored store up to date with the volume moves that were made after its backup, so that no service starts
// on a stale original. Nothing here deletes a volume.

import type { MovedVolume } from '../../../../shared/api/restore.ts';
import { isAtLeast, SINCE } from '../../../../shared/protocol/gates.ts';
import type { FolderMark } from '../../../../shared/protocol/volume-marks.ts';
import type { FoundVolume, TaskVolume } from '../../../../shared/protocol/volumes.ts';
import { nodeNameOf } from '../../state/find.ts';
import type { Task } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import type { Transaction } from '../../state/transaction.ts';
import { type MarkRecord, setAsideKey } from '../../state/volumes.ts';
import { hasVolume, recordVolumes } from '../../storage/inventory.ts';
import {
  adoptMark,
  followLiveCopy,
  isNewerMark,
  liveNodeOf,
  markMove,
  markOf,
  setVolumeAside,
} from '../../storage/marks.ts';
import { dataNameOf } from '../../storage/mounts.ts';
import { pinsOf, repin, usersOf } from '../../storage/repinning.ts';
import { endMove, movesUnderWay, moveView, undoMove } from '../volumes/moves.ts';
import { pinNewerVolumes } from './newer-writers.ts';

/** A volume as its node reported it after the restore. */
export interface SurveyedVolume extends FoundVolume {
  /** The id of the move that created the volume, if one did. */
  copyId?: string | undefined;
  /** A task's container is running on the volume. */
  isInUse?: boolean;
}

/** What a node reported after the restore. */
export interface NodeSurvey {
  volumes: SurveyedVolume[];
  taskIds: string[];
  anonymous?: TaskVolume[];
  /** Left out if the agent is too old to list them. */
  folders?: FolderMark[] | undefined;
}

/** By node id. A node that has not answered is left out. */
export type Surveys = ReadonlyMap<string, NodeSurvey>;

/** The ids of the nodes where, according to the store, the volume is in use or ready for use. */
export function holdersOf(state: State, volume: string): string[] {
  const inventories = [...state.volumes.inventories.values()].filter((each) => hasVolume(each, volume));
  const nodeIds = [...pinsOf(state, volume), ...inventories].map(({ nodeId }) => nodeId);
  return [...new Set(nodeIds)].filter((id) => state.nodes.get(id) && !state.volumes.setAsideByNode.of(id).has(volume));
}

/**
 * Whether a volume with no move mark shows signs of a move, or of a return to an original, that the store doesn't know
 * of.
 */
export function showsLaterMove(state: State, nodeId: string, { name, copyId, isInUse }: SurveyedVolume): boolean {
  const { setAside, endedMove } = state.volumes.tables;
  const aside = setAside.get(setAsideKey({ nodeId, volume: name }));
  // A superseded copy proves nothing by being in use: a node that was away may still run its old task on it.
  if (aside) return isInUse === true && !aside.isSuperseded && usersOf(state, name, nodeId).length === 0;
  const known = state.volumes.inventories.get(nodeId);
  return copyId !== undefined && known !== undefined && !hasVolume(known, name) && !endedMove.get(copyId);
}

/**
 * The move marks on the nodes that the store lacks, with the mark that each implies at the move's other end, oldest
 * first.
 */
function newMarks(state: State, surveys: Surveys): MarkRecord[] {
  const [own, implied]: [MarkRecord[], MarkRecord[]] = [[], []];
  for (const [nodeId, { volumes, folders = [] }] of surveys) {
    for (const { name: volume, mark } of [...volumes, ...folders]) {
      if (!mark || mark.role === 'unfinished' || !isNewerMark(state, nodeId, volume, mark)) continue;
      own.push({ volume, nodeId, mark });
      const peer = state.nodesByName.get(mark.peer ?? '');
      const role = mark.role === 'live' ? 'original' : 'live';
      if (peer)
        implied.push({
          volume,
          nodeId: peer.id,
          mark: { ...mark, role, peer: nodeNameOf(state, nodeId) },
          isPending: true,
        });
    }
  }
  return [...own, ...implied].sort((a, b) => a.mark.atMs - b.mark.atMs);
}

/** Replays the moves that the nodes' marks record. */
function replayMarkedMoves(tx: Transaction, surveys: Surveys): MovedVolume[] {
  const { state } = tx;
  const changed = new Map<string, MarkRecord>();
  for (const record of newMarks(state, surveys)) {
    const { volume, nodeId, mark } = record;
    if (!isNewerMark(state, nodeId, volume, mark)) continue;
    // A copy with a rival was only waiting for this news.
    const aside = state.volumes.setAsideByNode.of(nodeId).get(volume);
    const wasAside = aside?.what === 'original' && aside.rival === undefined;
    if (mark.role !== 'live' && !wasAside) changed.set(setAsideKey(record), record);
    adoptMark(tx, record);
  }
  return [...changed.values()].flatMap(({ volume, nodeId }) => {
    followLiveCopy(tx, volume);
    const [mark, liveId] = [markOf(state, nodeId, volume), liveNodeOf(state, volume, nodeId)];
    if (liveId === nodeId) return [];
    // What a failover or a snapshot's restore replaced is kept under a new name, which no slot has.
    if (mark?.peer === undefined && pinsOf(state, volume).length === 0) return [];
    const newer = liveId ? nodeNameOf(state, liveId) : (mark?.peer ?? null);
    return { volume, newer, others: [nodeNameOf(state, nodeId)], isFollowed: liveId !== undefined };
  });
}

/**
 * Works out a move that left no marks, as under an agent before 0.7.0. `newerNodeIds` are the nodes that may have a
 * newer copy.
 */
function inferUnmarkedMove(tx: Transaction, surveys: Surveys, volume: string, newerNodeIds: string[]): MovedVolume[] {
  const { state, nowMs } = tx;
  const on = (id: string): SurveyedVolume | undefined => surveys.get(id)?.volumes.find(({ name }) => name === volume);
  // A node that still runs the store's task on the volume was not the source of a move, which would have stopped the
  // task.
  const isUnmoved = (id: string): boolean =>
    usersOf(state, volume, id).some((task) => surveys.get(id)?.taskIds.includes(task.id)) && on(id)?.isInUse === true;
  const move = state.volumes.tables.volumeMove.get(volume);
  let holders = (move ? [move.fromNodeId] : holdersOf(state, volume)).filter((id) => !isUnmoved(id));
  // With several replicas, each node has its own volume of that name. Those that are in use were not moved.
  if (holders.length > 1) holders = holders.filter((id) => !on(id)?.isInUse);
  if (holders.length === 0) return [];

  const all = [...new Set([...holders, ...newerNodeIds])];
  // The live copy is the only one in use, or failing that, the only one that may still exist.
  const [inUse, left] = [all.filter((id) => on(id)?.isInUse), all.filter((id) => on(id) || !surveys.has(id))];
  const [liveId] = (holders.length === 1 && [inUse, left].find((ids) => ids.length === 1)) || [];
  if (liveId === undefined) {
    // The live copy can't be told. Set all of them aside until the user chooses.
    for (const nodeId of all) {
      // Skip the target of a move under way if its node has not reported the volume: it may be half a copy.
      if (nodeId === move?.toNodeId && !on(nodeId)) continue;
      const rival = nodeNameOf(state, all.find((id) => id !== nodeId) ?? nodeId);
      setVolumeAside(tx, { volume, nodeId, rival, isSuperseded: newerNodeIds.includes(nodeId), sinceMs: nowMs });
    }
    return [{ volume, newer: null, others: all.map((id) => nodeNameOf(state, id)), isFollowed: false }];
  }
  const oldIds = all.filter((id) => id !== liveId);
  state.volumes.tables.setAside.delete(setAsideKey({ nodeId: liveId, volume }));
  for (const nodeId of oldIds) {
    const isSuperseded = on(nodeId)?.copyId !== undefined;
    setVolumeAside(tx, { volume, nodeId, isSuperseded, sinceMs: nowMs });
    markMove(tx, volume, {
      liveNodeId: liveId,
      oldNodeId: nodeId,
      oldRole: isSuperseded ? 'superseded' : 'original',
    });
    repin(tx, volume, nodeId, liveId);
  }
  return [
    { volume, newer: nodeNameOf(state, liveId), others: oldIds.map((id) => nodeNameOf(state, id)), isFollowed: true },
  ];
}

/** By volume name, the nodes whose unmarked copy may be newer than the one that the store has in use. */
function unmarkedCopies(state: State, surveys: Surveys, marked: Set<string>): Map<string, string[]> {
  const copies = new Map<string, string[]>();
  const add = (volume: string, nodeId: string): void => {
    if (!marked.has(volume)) copies.set(volume, [...new Set([...(copies.get(volume) ?? []), nodeId])]);
  };
  for (const [nodeId, { volumes }] of surveys) {
    for (const volume of volumes) if (!volume.mark && showsLaterMove(state, nodeId, volume)) add(volume.name, nodeId);
  }
  for (const { volume, id, fromNodeId, toNodeId } of state.volumes.tables.volumeMove.values()) {
    const target = surveys.get(toNodeId)?.volumes;
    const isFinishedCopy = target?.some(({ name, copyId, mark }) => name === volume && copyId === id && !mark);
    const wouldBeMarked =
      surveys.has(fromNodeId) && isAtLeast(state.nodes.get(fromNodeId)?.agentVersion ?? '', SINCE.volumeMarks);
    if (isFinishedCopy || (!target && !wouldBeMarked)) add(volume, toNodeId);
  }
  return copies;
}

/**
 * Sets aside the data of services whose standby's node has not answered, or is too old to answer for folders. A failover from a lost node leaves no mark
 * there, so only the standby could rule one out. A service with no lease that its node still has is left running, since
 * confirming doesn't start it.
 */
function suspectFailovers(tx: Transaction, surveys: Surveys): MovedVolume[] {
  const { state, nowMs } = tx;
  return [...state.volumes.tables.standby.values()].flatMap(({ services, liveNodeId, nodeId, isLeased }) => {
    const [live, standby] = [surveys.get(liveNodeId), state.nodes.get(nodeId)];
    if (!live || !standby) return [];
    const answer = surveys.get(standby.id);
    const isKept = ({ id }: Task): boolean => live.taskIds.includes(id);
    if (!isLeased && services.some((service) => state.tasksOf(service).some(isKept))) return [];
    const data = services.flatMap((service) =>
      [...state.pins.byService.of(service).values()].filter((pin) => pin.nodeId === liveNodeId && !pin.isLeft),
    );
    const unanswered = data.filter(({ kind }) => !answer || (kind !== 'volume' && !answer.folders));
    const names = new Set(unanswered.map((pin) => dataNameOf(state.nodes.get(liveNodeId), pin)));
    return [...names].flatMap((volume) => {
      if (state.volumes.setAsideByNode.of(liveNodeId).has(volume)) return [];
      setVolumeAside(tx, { volume, nodeId: liveNodeId, rival: standby.name, sinceMs: nowMs });
      const others = [nodeNameOf(state, liveNodeId)];
      const why = { unheardStandby: standby.name, ...(answer && { isStandbyTooOld: true }) };
      return { volume, newer: null, others, isFollowed: false, ...why };
    });
  });
}

/**
 * Pins slots to the copy of each volume that went live, and sets the other copies aside. Where the live copy can't be
 * told, all are set aside and the slots wait for the user's choice. Moves that the store has under way are ended, never
 * resumed. Returns the moves that were found.
 */
export function followLaterMoves(tx: Transaction, surveys: Surveys): MovedVolume[] {
  const { state } = tx;
  pinNewerVolumes(tx, surveys);
  const moved = replayMarkedMoves(tx, surveys);
  for (const [volume, nodeIds] of unmarkedCopies(state, surveys, new Set(moved.map(({ volume }) => volume))))
    moved.push(...inferUnmarkedMove(tx, surveys, volume, nodeIds));
  moved.push(...suspectFailovers(tx, surveys));
  for (const move of movesUnderWay(state)) {
    const view = moveView(state, move);
    const isDone = move.volumes.every((name) =>
      moved.some(({ volume, newer }) => volume === name && newer === view.to),
    );
    if (isDone) endMove(tx, { ...view, state: 'moved' });
    else undoMove(tx, move.id, "the manager's state was put back while it was being moved");
  }
  const { setAside } = state.volumes.tables;
  for (const aside of [...setAside.values()])
    if (aside.what === 'copy') setAside.put({ ...aside, predatesRestore: true });
  for (const [nodeId, { volumes }] of surveys) recordVolumes(tx, nodeId, volumes);
  // The agent may never have seen the volume under this pin. Without `isInherited` it would let Docker recreate a
  // missing one, empty.
  for (const pin of moved.flatMap(({ volume }) => pinsOf(state, volume)))
    state.pins.tables.pin.put({ ...pin, isInherited: true, unprovenBy: undefined });
  return moved.sort((a, b) => (a.volume < b.volume ? -1 : 1));
}
