import { isVolumeName } from '../../../shared/model/storage.ts';
import { isAtLeast, SINCE } from '../../../shared/protocol/gates.ts';
import type { FolderMark, MoveMark } from '../../../shared/protocol/volume-marks.ts';
import type { FoundVolume } from '../../../shared/protocol/volumes.ts';
import { isAnswering, isWanted } from '../state/queries.ts';
import type { State } from '../state/state.ts';
import { retire } from '../state/tasks.ts';
import type { Transaction } from '../state/transaction.ts';
import { type MarkRecord, type SetAside, setAsideKey } from '../state/volumes.ts';
import { updateInventory } from './inventory.ts';
import { dataNamed, isKnownEmpty } from './mounts.ts';
import { pinsOf, repin, usersOf } from './repinning.ts';

// A mark records a volume's role after a move: the live copy, the original, or a superseded copy. The manager and the
// volume's node each store the mark, and the newer one wins. That is how a node that was away learns that its copy was
// given up, and how a manager restored from a backup learns where a volume went.

export function markOf(state: State, nodeId: string, volume: string): MoveMark | undefined {
  return state.volumes.tables.volumeMark.get(setAsideKey({ nodeId, volume }))?.mark;
}

export function isNewerMark(state: State, nodeId: string, volume: string, { atMs }: MoveMark): boolean {
  return atMs > (markOf(state, nodeId, volume)?.atMs ?? -Infinity);
}

/**
 * Records that a volume has moved, or has been given up. The marks are pending until their nodes have been told. Call this
 * before `repin`, since only the pins still name a node that was removed.
 */
export function markMove(
  { state, nowMs }: Transaction,
  volume: string,
  ends: { liveNodeId?: string | undefined; oldNodeId?: string; oldRole: 'original' | 'superseded' },
): void {
  const { volumeMark } = state.volumes.tables;
  for (const record of [...volumeMark.values()])
    if (!state.nodes.get(record.nodeId)) volumeMark.delete(setAsideKey(record));
  const [live, old] = [state.nodes.get(ends.liveNodeId), state.nodes.get(ends.oldNodeId)];
  const peer = old?.name ?? (ends.oldNodeId && pinsOf(state, volume, ends.oldNodeId)[0]?.nodeName);
  // The new marks must be newer than the existing ones, even if the clock has gone back.
  const atMs = Math.max(nowMs, ...[live, old].map((node) => (markOf(state, node?.id ?? '', volume)?.atMs ?? 0) + 1));
  if (live) volumeMark.put({ volume, nodeId: live.id, mark: { role: 'live', peer, atMs }, isPending: true });
  if (old)
    volumeMark.put({ volume, nodeId: old.id, mark: { role: ends.oldRole, peer: live?.name, atMs }, isPending: true });
}

/** Whether a mark still applies. Once a set-aside volume is gone, its mark must not reach a new volume of that name. */
function isCurrent(state: State, record: MarkRecord): boolean {
  return record.mark.role === 'live' || state.volumes.tables.setAside.get(setAsideKey(record))?.what === 'original';
}

/** The marks that a node has yet to be sent. There are none for an agent that is too old to store marks. */
export function pendingMarks(state: State, nodeId: string): MarkRecord[] {
  const version = state.nodes.get(nodeId)?.agentVersion ?? '';
  const canStore = ({ volume }: MarkRecord): boolean =>
    isAtLeast(version, isVolumeName(volume) ? SINCE.volumeMarks : SINCE.staging);
  return [...state.volumes.tables.volumeMark.values()].filter(
    (record) => record.nodeId === nodeId && record.isPending && canStore(record) && isCurrent(state, record),
  );
}

/** Has tasks wait until the node has its pending mark for the volume. */
export function awaitMark({ state }: Transaction, nodeId: string, volume: string): void {
  const { volumeMark } = state.volumes.tables;
  const record = volumeMark.get(setAsideKey({ nodeId, volume }));
  if (record?.isPending) volumeMark.put({ ...record, isAwaited: true });
}

/** The marks that tasks wait for. A node that is away is itself the reason why its tasks wait. */
export function awaitedMarks(state: State): MarkRecord[] {
  return [...state.volumes.tables.volumeMark.values()].filter(
    (record) =>
      record.isAwaited && isAnswering(state, record.nodeId) && pendingMarks(state, record.nodeId).includes(record),
  );
}

export function noteMarkSent({ state }: Transaction, { volume, nodeId, mark }: MarkRecord): void {
  if (markOf(state, nodeId, volume) === mark) state.volumes.tables.volumeMark.put({ volume, nodeId, mark });
}

/** Records a node's copy of a volume as an original, in place of its entry in the node's inventory. */
export function recordOriginal(tx: Transaction, aside: Omit<SetAside, 'what'>): void {
  const { volume, nodeId } = aside;
  const wasEmpty = isKnownEmpty(tx.state, nodeId, dataNamed(volume));
  tx.state.volumes.tables.setAside.put({ ...aside, what: 'original', ...(wasEmpty && { wasEmpty }) });
  updateInventory(tx, nodeId, volume, undefined);
}

/** Takes a node's copy of a volume out of use, and stops the tasks that use it. It deletes nothing. */
export function setVolumeAside(tx: Transaction, aside: Omit<SetAside, 'what'>): void {
  const { volume, nodeId } = aside;
  recordOriginal(tx, aside);
  for (const task of usersOf(tx.state, volume, nodeId).filter(isWanted))
    retire(tx, task, `its node's copy of ${volume} may be out of date`);
}

/** Makes the manager's records agree with a mark that it learned from a node. */
export function adoptMark(tx: Transaction, record: MarkRecord): void {
  const { volume, nodeId, mark } = record;
  const { volumeMark, setAside } = tx.state.volumes.tables;
  volumeMark.put(record);
  if (mark.role === 'live') setAside.delete(setAsideKey(record));
  else setVolumeAside(tx, { volume, nodeId, isSuperseded: mark.role === 'superseded', sinceMs: mark.atMs });
}

/** Follows the marks from a node, through any number of moves, to the id of the node with the live copy. */
export function liveNodeOf(state: State, volume: string, nodeId: string): string | undefined {
  const passed = new Set<string>();
  for (let id: string | undefined = nodeId; id !== undefined && !passed.has(id); ) {
    const mark = markOf(state, id, volume);
    if (mark ? mark.role === 'live' : state.volumes.inventories.get(id)?.volumes.includes(volume)) return id;
    passed.add(id);
    id = state.nodesByName.get(mark?.peer ?? '')?.id;
  }
  return undefined;
}

/** Moves the pins from set-aside copies of a volume to the live copy, if the marks show where that is. */
export function followLiveCopy(tx: Transaction, volume: string): void {
  const { state } = tx;
  for (const nodeId of new Set(pinsOf(state, volume).map((pin) => pin.nodeId))) {
    const liveId = state.volumes.setAsideByNode.of(nodeId).has(volume) && liveNodeOf(state, volume, nodeId);
    if (liveId && liveId !== nodeId) repin(tx, volume, nodeId, liveId);
  }
}

/**
 * Reconciles the manager's marks with those on the volumes or folders that a node has listed. Returns these without the
 * unfinished copies.
 */
export function followMarks<Found extends Pick<FoundVolume, 'name' | 'mark' | 'isEmpty'>>(
  tx: Transaction,
  nodeId: string,
  found: Found[],
): Found[] {
  const { state, nowMs } = tx;
  const { volumeMark, setAside, endedMove } = state.volumes.tables;
  if (!state.nodes.get(nodeId)) return found;
  return found.filter(({ name: volume, mark, isEmpty }) => {
    const key = setAsideKey({ nodeId, volume });
    const [aside, known] = [setAside.get(key), volumeMark.get(key)];
    if (mark?.role === 'unfinished') {
      // The node may have made its list just before the move finished.
      if (endedMove.get(mark.copyId)?.view.state === 'moved') return true;
      if (!aside) setAside.put({ volume, nodeId, what: 'copy', copyId: mark.copyId, sinceMs: nowMs });
      return false;
    }
    const isForgotten = mark && mark.role !== 'live' && mark.atMs === known?.mark.atMs && !aside;
    if (mark && (isForgotten || isNewerMark(state, nodeId, volume, mark))) {
      adoptMark(tx, { volume, nodeId, mark });
      followLiveCopy(tx, volume);
    } else if (known) {
      // The node lacks the manager's mark, so send it again.
      const isLost = mark?.atMs !== known.mark.atMs && !known.isPending && isCurrent(state, known);
      if (isLost) volumeMark.put({ ...known, isPending: true });
    } else if (aside?.what === 'original' && aside.rival === undefined) {
      // The volume was set aside by a release that had no marks.
      markMove(tx, volume, { oldNodeId: nodeId, oldRole: aside.isSuperseded ? 'superseded' : 'original' });
    }
    const original = setAside.get(key);
    const isEmptied = isEmpty === true && !original?.wasEmpty;
    if (original?.what === 'original' && isEmptied !== (original.isEmptied ?? false))
      setAside.put({ ...original, isEmptied });
    return true;
  });
}

/**
 * As `followMarks`, and forgets the originals whose folders are gone. If such a folder comes back with its disk, its
 * mark sets it aside again.
 */
export function followFolderMarks(tx: Transaction, nodeId: string, folders: FolderMark[]): void {
  const { state } = tx;
  for (const { name: volume, mark, isGone } of folders) {
    // A later move may have left another folder at that path, and its mark may still be on its way.
    if (isGone && mark.atMs === markOf(state, nodeId, volume)?.atMs)
      state.volumes.tables.setAside.delete(setAsideKey({ nodeId, volume }));
  }
  followMarks(
    tx,
    nodeId,
    folders.filter(({ isGone }) => !isGone),
  );
}
