import type { MovedVolume } from '../../../../shared/api/restore.ts';
import { isAtLeast } from '../../../../shared/protocol/gates.ts';
import { MARKS_SINCE } from '../../../../shared/protocol/volume-marks.ts';
import type { FoundVolume, TaskVolume } from '../../../../shared/protocol/volumes.ts';
import type { State } from '../../state/state.ts';
import type { Transaction } from '../../state/transaction.ts';
import { type MarkRecord, setAsideKey } from '../../state/volumes.ts';
import { hasVolume, recordVolumes } from '../../storage/inventory.ts';
import { adoptMark, followLiveCopy, isNews, liveNodeOf, markMove, markOf, putAside } from '../../storage/marks.ts';
import { pinsOf, repin, usersOf } from '../../storage/repinning.ts';
import { endMove, movesUnderWay, moveView, undoMove } from '../volumes/moves.ts';
import { pinNewerVolumes } from './newer-volumes.ts';

// Brings a store that was put back up to date with the moves that it lacks. Nothing here deletes a volume.

export interface SurveyedVolume extends FoundVolume {
  /** Of the move that made it. */
  copyId?: string | undefined;
  /** A task's container is running on it. */
  isInUse?: boolean;
}

/** What a node has now. */
export interface NodeSurvey {
  volumes: SurveyedVolume[];
  taskIds: string[];
  anonymous?: TaskVolume[];
}

/** By node id. A node that has not answered is left out. */
export type Surveys = ReadonlyMap<string, NodeSurvey>;

function nameOf(state: State, nodeId: string): string {
  return state.nodes.get(nodeId)?.name ?? 'a removed node';
}

/** The nodes on which the store has the volume in use, or ready for use. */
export function holdersOf(state: State, volume: string): string[] {
  const stocked = [...state.volumes.tables.stock.values()].filter((stock) => hasVolume(stock, volume));
  const nodeIds = [...pinsOf(state, volume), ...stocked].map(({ nodeId }) => nodeId);
  return [...new Set(nodeIds)].filter((id) => state.nodes.get(id) && !state.volumes.setAsideByNode.of(id).has(volume));
}

/** Whether a volume that has no mark to say so shows that it was moved, or gone back to, without the store's knowledge. */
export function showsLaterMove(state: State, nodeId: string, { name, copyId, isInUse }: SurveyedVolume): boolean {
  const { setAside, stock, endedMove } = state.volumes.tables;
  const aside = setAside.get(setAsideKey({ nodeId, volume: name }));
  // A node that was away may still run a task on a copy that was given up meanwhile.
  if (aside) return isInUse === true && !aside.isSuperseded && usersOf(state, name, nodeId).length === 0;
  const known = stock.get(nodeId);
  return copyId !== undefined && known !== undefined && !hasVolume(known, name) && !endedMove.get(copyId);
}

/** The marks that the store lacks, and what each implies of the move's other end, oldest first. */
function newMarks(state: State, surveys: Surveys): MarkRecord[] {
  const [own, implied]: [MarkRecord[], MarkRecord[]] = [[], []];
  for (const [nodeId, { volumes }] of surveys) {
    for (const { name: volume, mark } of volumes) {
      if (!mark || mark.role === 'unfinished' || !isNews(state, nodeId, volume, mark)) continue;
      own.push({ volume, nodeId, mark });
      const peer = state.nodesByName.get(mark.peer ?? '');
      const role = mark.role === 'live' ? 'original' : 'live';
      if (peer)
        implied.push({
          volume,
          nodeId: peer.id,
          mark: { ...mark, role, peer: nameOf(state, nodeId) },
          isPending: true,
        });
    }
  }
  return [...own, ...implied].sort((a, b) => a.mark.atMs - b.mark.atMs);
}

function followNewMarks(tx: Transaction, surveys: Surveys): MovedVolume[] {
  const { state } = tx;
  const changed = new Map<string, MarkRecord>();
  for (const record of newMarks(state, surveys)) {
    const { volume, nodeId, mark } = record;
    if (!isNews(state, nodeId, volume, mark)) continue;
    const wasAside = state.volumes.setAsideByNode.of(nodeId).get(volume)?.what === 'original';
    if (mark.role !== 'live' && !wasAside) changed.set(setAsideKey(record), record);
    adoptMark(tx, record);
  }
  return [...changed.values()].flatMap(({ volume, nodeId }) => {
    followLiveCopy(tx, volume);
    const [mark, liveId] = [markOf(state, nodeId, volume), liveNodeOf(state, volume, nodeId)];
    if (liveId === nodeId) return [];
    const newer = liveId ? nameOf(state, liveId) : (mark?.peer ?? null);
    return { volume, newer, others: [nameOf(state, nodeId)], isFollowed: liveId !== undefined };
  });
}

/** For moves that left no marks, as under an agent before 0.7.0. `copyIds` are the nodes that may have a newer copy. */
function followUnmarked(tx: Transaction, surveys: Surveys, volume: string, copyIds: string[]): MovedVolume[] {
  const { state, nowMs } = tx;
  const on = (id: string): SurveyedVolume | undefined => surveys.get(id)?.volumes.find(({ name }) => name === volume);
  // A move would have stopped the task.
  const isUnmoved = (id: string): boolean =>
    usersOf(state, volume, id).some((task) => surveys.get(id)?.taskIds.includes(task.id)) && on(id)?.isInUse === true;
  const move = state.volumes.tables.volumeMove.get(volume);
  let holders = (move ? [move.fromNodeId] : holdersOf(state, volume)).filter((id) => !isUnmoved(id));
  // Each replica has a volume of that name.
  if (holders.length > 1) holders = holders.filter((id) => !on(id)?.isInUse);
  if (holders.length === 0) return [];

  const all = [...new Set([...holders, ...copyIds])];
  const [inUse, left] = [all.filter((id) => on(id)?.isInUse), all.filter((id) => on(id) || !surveys.has(id))];
  const [liveId] = (holders.length === 1 && [inUse, left].find((ids) => ids.length === 1)) || [];
  if (liveId === undefined) {
    for (const nodeId of all) {
      // Its node has not been heard, and this may be half a copy.
      if (nodeId === move?.toNodeId && !on(nodeId)) continue;
      const rival = nameOf(state, all.find((id) => id !== nodeId) ?? nodeId);
      putAside(tx, { volume, nodeId, rival, isSuperseded: copyIds.includes(nodeId), sinceMs: nowMs });
    }
    return [{ volume, newer: null, others: all.map((id) => nameOf(state, id)), isFollowed: false }];
  }
  const oldIds = all.filter((id) => id !== liveId);
  state.volumes.tables.setAside.delete(setAsideKey({ nodeId: liveId, volume }));
  for (const nodeId of oldIds) {
    const isSuperseded = on(nodeId)?.copyId !== undefined;
    putAside(tx, { volume, nodeId, isSuperseded, sinceMs: nowMs });
    markMove(tx, volume, {
      liveNodeId: liveId,
      oldNodeId: nodeId,
      oldRole: isSuperseded ? 'superseded' : 'original',
    });
    repin(tx, volume, nodeId, liveId);
  }
  return [{ volume, newer: nameOf(state, liveId), others: oldIds.map((id) => nameOf(state, id)), isFollowed: true }];
}

/** By volume, the nodes whose copy of it may be newer than the one that the store has in use. */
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
    const isSealed = target?.some(({ name, copyId, mark }) => name === volume && copyId === id && !mark);
    const wouldBeMarked =
      surveys.has(fromNodeId) && isAtLeast(state.nodes.get(fromNodeId)?.agentVersion ?? '', MARKS_SINCE);
    if (isSealed || (!target && !wouldBeMarked)) add(volume, toNodeId);
  }
  return copies;
}

/**
 * Has slots follow the copy that went live, and sets the others aside. Where that can't be told, all are set aside, and
 * the slots wait for the user's choice. No move of the store's is carried on. Gives what was found.
 */
export function followLaterMoves(tx: Transaction, surveys: Surveys): MovedVolume[] {
  const { state } = tx;
  pinNewerVolumes(tx, surveys);
  const moved = followNewMarks(tx, surveys);
  for (const [volume, nodeIds] of unmarkedCopies(state, surveys, new Set(moved.map(({ volume }) => volume))))
    moved.push(...followUnmarked(tx, surveys, volume, nodeIds));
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
  // An agent may not have seen a volume under this pin, and would let Docker make a missing one anew, empty.
  for (const pin of moved.flatMap(({ volume }) => pinsOf(state, volume)))
    state.pins.tables.pin.put({ ...pin, isInherited: true, unprovenBy: undefined });
  return moved.sort((a, b) => (a.volume < b.volume ? -1 : 1));
}
