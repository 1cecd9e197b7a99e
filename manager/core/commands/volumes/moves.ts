// The stored steps of a volume move. The rest of a move is elsewhere:
// - manager/core/plan/volume-move.ts checks that it can be made, and works out what has to move together;
// - manager/workers/volumes/ has the agents copy the data, between `beginMove` and `finishMove`;
// - originals.ts goes back to the original that a move left behind;
// - ../restore/later-moves.ts catches up with the moves that a restored store has missed.
//
// A failover and a restore from a snapshot take the same steps, with a copy that comes from elsewhere. Until `finishMove`
// the data is still pinned where it was, and everything since `beginMove` can be repeated.

import type { MoveView } from '../../../../shared/api/volumes.ts';
import { isVolumeName } from '../../../../shared/model/storage.ts';
import { Refusal } from '../../../../shared/util/errors.ts';
import { nodeNameOf } from '../../state/find.ts';
import { isAnswering, isWanted } from '../../state/queries.ts';
import type { State } from '../../state/state.ts';
import type { Transaction } from '../../state/transaction.ts';
import { type StagedMove, setAsideKey, type VolumeMove } from '../../state/volumes.ts';
import { hasVolume, noteFilledPath, updateInventory, volumesIn } from '../../storage/inventory.ts';
import { markMove, recordOriginal } from '../../storage/marks.ts';
import { whatHappensTo } from '../../storage/messages.ts';
import { dataNamed, describe } from '../../storage/mounts.ts';
import { fullVolumeName, repin, usersOf } from '../../storage/repinning.ts';
import { followMove } from './standbys.ts';

/** How many ended moves are kept, for clients that ask for the outcome later. */
const MAX_ENDED = 100;

const FINISHED = {
  move: ['volume.moved', 'was moved to'],
  failover: ['volume.failed-over', 'was switched to its standby on'],
  restore: ['volume.restored', 'was restored on'],
  snapshot: ['volume.copied', 'was copied on'],
} as const;

/** One move of one or more volumes. The state has a `VolumeMove` record for each volume. */
export interface Move extends Omit<VolumeMove, 'volume'> {
  volumes: string[];
}

export function movesUnderWay(state: State): Move[] {
  const moves = new Map<string, Move>();
  for (const { volume, ...move } of state.volumes.tables.volumeMove.values()) {
    moves.set(move.id, { ...move, volumes: [...(moves.get(move.id)?.volumes ?? []), volume].sort() });
  }
  return [...moves.values()];
}

export function findMove(state: State, id: string | undefined): Move | undefined {
  return movesUnderWay(state).find((move) => move.id === id);
}

export function moveView(state: State, { id, volumes, fromNodeId, toNodeId, services, staged }: Move): MoveView {
  const [from, to] = [nodeNameOf(state, fromNodeId), nodeNameOf(state, toNodeId)];
  const step: Pick<MoveView, 'state' | 'reason'> = staged?.isSourceLost
    ? { state: 'waiting', reason: `${from} has to stop writing` }
    : { state: staged?.step === 'copying' ? 'copying' : 'stopping', reason: null };
  return { id, kind: staged?.kind ?? 'move', volumes, from, to, services, ...step, copiedBytes: 0, warnings: [] };
}

/** Throws if a `berth run` or `berth cp` is using the data, since the move would cut it off. */
export function checkOneOffs(
  state: State,
  { volumes, fromNodeId, staged }: Pick<Move, 'volumes' | 'fromNodeId' | 'staged'>,
): void {
  for (const volume of staged?.isSourceLost ? [] : volumes) {
    const user = usersOf(state, volume, fromNodeId).find((task) => task.oneOff && isWanted(task))?.oneOff;
    if (user)
      throw new Refusal(
        'conflict',
        `a "berth run" or "berth cp" of ${user.service} is using ${volume}; let it end first`,
      );
  }
}

/** Stores a move, which stops the tasks that use its data unless it is still `copying`. */
export function beginMove(tx: Transaction, move: Move): MoveView {
  const { id, fromNodeId, toNodeId, actor, services, staged } = move;
  const { tables } = tx.state.volumes;
  const view = moveView(tx.state, move);
  checkOneOffs(tx.state, move);
  for (const volume of move.volumes) {
    const other = tables.volumeMove.get(volume);
    if (other) throw new Refusal('conflict', `${whatHappensTo(other)}; try again when that has ended`);
    const record = tables.volumeMove.put({ volume, id, fromNodeId, toNodeId, actor, services, staged });
    // An archive is unpacked under the volume's own name, so that is set aside until it is finished.
    if (!staged) tables.setAside.put({ volume, nodeId: toNodeId, what: 'copy', copyId: id, sinceMs: tx.nowMs });
    const route = view.from === view.to ? `on ${view.to}` : `from ${view.from} to ${view.to}`;
    tx.emit({ type: 'volume.moving', message: `${whatHappensTo(record)} ${route}`, node: view.from, actor });
  }
  return view;
}

/** Takes a staged move to its next step. Throws if it was undone meanwhile. */
export function advanceMove({ state }: Transaction, id: string, step: StagedMove['step']): void {
  const move = findMove(state, id);
  if (!move?.staged) throw new Refusal('conflict', 'the move has ended');
  if (step === 'stopping') checkOneOffs(state, move);
  const { volumeMove } = state.volumes.tables;
  for (const record of move.volumes.flatMap((volume) => volumeMove.get(volume) ?? []))
    volumeMove.put({ ...record, staged: { ...move.staged, step } });
}

/** Replaces a move's records with its outcome. */
export function endMove({ state, nowMs }: Transaction, view: MoveView): MoveView {
  const { volumeMove, endedMove } = state.volumes.tables;
  for (const volume of view.volumes) volumeMove.delete(volume);
  const newestFirst = [...endedMove.values()].sort((a, b) => b.atMs - a.atMs);
  for (const old of newestFirst.slice(MAX_ENDED - 1)) endedMove.delete(old.view.id);
  return endedMove.put({ view, atMs: nowMs }).view;
}

/** Marks a copy as superseded, so that it is not taken for the live data if its node comes back. */
export function supersede(tx: Transaction, nodeId: string, volume: string, liveNodeId?: string): void {
  markMove(tx, volume, { liveNodeId, oldNodeId: nodeId, oldRole: 'superseded' });
  if (!tx.state.nodes.get(nodeId)) return;
  recordOriginal(tx, { volume, nodeId, isSuperseded: true, sinceMs: tx.nowMs });
}

/** Counts the tasks on a lost source as ended, so that nothing waits for them. Its agent removes them if it comes back. */
function endLostTasks(tx: Transaction, { volumes, fromNodeId }: Move): void {
  for (const task of new Set(volumes.flatMap((volume) => usersOf(tx.state, volume, fromNodeId))))
    tx.state.tasks.put({ ...task, desired: 'shutdown', status: { state: 'shutdown' } });
}

/** Records what the target has got besides the data that was pinned on the source. */
function notePlaced(tx: Transaction, { toNodeId: nodeId, staged }: Move): void {
  const { pins } = tx.state;
  for (const { name, isFile, isReadOnly } of staged?.sources ?? []) {
    if (name.startsWith('/')) noteFilledPath(tx, nodeId, name, isFile);
    else if (isReadOnly) updateInventory(tx, nodeId, name, { name, driver: 'local', isLocal: true });
  }
  for (const pin of staged?.pins ?? [])
    if (pins.get(pin.service, pin.slot, pin)?.nodeId !== nodeId)
      pins.tables.pin.put({ ...pin, nodeId, nodeName: nodeNameOf(tx.state, nodeId), isCarried: true });
}

/**
 * Makes the copies live, pins their slots to the target, and sets aside what the source has. Does nothing if the move was
 * undone meanwhile.
 */
export function finishMove(
  tx: Transaction,
  id: string,
  outcome: Pick<MoveView, 'copiedBytes' | 'warnings' | 'kept'>,
): void {
  const { state } = tx;
  const move = findMove(state, id);
  if (!move) return;
  const { fromNodeId, toNodeId, actor, staged } = move;
  const { setAside } = state.volumes.tables;
  const role = staged?.isSourceLost || staged?.kind === 'restore' ? 'superseded' : 'original';
  const begun = moveView(state, move);
  const isLeft = fromNodeId !== toNodeId && state.nodes.get(fromNodeId) !== undefined;
  const source = state.volumes.inventories.get(fromNodeId);
  const stillThere = move.volumes.filter((name) => !isVolumeName(name) || hasVolume(source, name));
  const left = isLeft ? stillThere.map((name) => ({ name, node: begun.from, state: role }) as const) : [];
  const view = endMove(tx, {
    ...begun,
    ...outcome,
    reason: null,
    kept: [...left, ...(outcome.kept ?? [])],
    state: 'moved',
  });
  if (staged?.isSourceLost) endLostTasks(tx, move);
  for (const volume of move.volumes) {
    const stack = source && volumesIn(source).find(({ name }) => name === volume)?.stack;
    setAside.delete(setAsideKey({ nodeId: toNodeId, volume }));
    if (isLeft)
      recordOriginal(tx, {
        volume,
        nodeId: fromNodeId,
        ...(role === 'superseded' && { isSuperseded: true }),
        sinceMs: tx.nowMs,
      });
    updateInventory(tx, toNodeId, volume, { name: volume, driver: 'local', isLocal: true, stack });
    markMove(tx, volume, {
      liveNodeId: toNodeId,
      ...(fromNodeId !== toNodeId && { oldNodeId: fromNodeId }),
      oldRole: role,
    });
    if (fromNodeId !== toNodeId) repin(tx, volume, fromNodeId, toNodeId, staged && true);
    const kept = isLeft ? `; ${role === 'original' ? 'the original' : 'what it replaces'} is kept on ${view.from}` : '';
    const [type, what] = FINISHED[staged?.kind ?? 'move'];
    tx.emit({ type, message: `${describe(dataNamed(volume))} ${what} ${view.to}${kept}`, node: view.to, actor });
  }
  notePlaced(tx, move);
  followMove(tx, move);
}

/**
 * Abandons a move, and the data's users restart where they were. An unfinished copy stays set aside until its node
 * discards it, and one that may have been put in place is kept as superseded.
 */
export function undoMove(tx: Transaction, id: string, reason: string, actor?: string): MoveView | undefined {
  const move = findMove(tx.state, id);
  if (!move) return undefined;
  const { fromNodeId, toNodeId, staged } = move;
  const view = endMove(tx, { ...moveView(tx.state, move), state: 'undone', reason });
  for (const volume of move.volumes) {
    if (staged?.step === 'placing' && fromNodeId !== toNodeId) supersede(tx, toNodeId, volume);
    const message = `${describe(dataNamed(volume))} stays on ${view.from}: ${reason}`;
    tx.emit({ type: 'volume.move-undone', message, node: view.from, actor: actor ?? move.actor });
  }
  return view;
}

/** Lets the services start that were stopped for a snapshot's last pass. */
export function releaseHeld({ state }: Transaction, id: string): void {
  for (const volume of findMove(state, id)?.volumes ?? []) state.volumes.tables.volumeMove.delete(volume);
}

/** `berth volume move --cancel`. */
export function cancelMove(tx: Transaction, name: string, actor: string): MoveView {
  const move = tx.state.volumes.tables.volumeMove.get(fullVolumeName(tx.state, name));
  if (move?.staged?.step === 'placing' && isAnswering(tx.state, move.toNodeId))
    throw new Refusal('conflict', `the copy of ${name} is being put in place, which can't be cancelled`);
  const view = move && undoMove(tx, move.id, `the ${move.staged?.kind ?? 'move'} was cancelled`, actor);
  if (!view) throw new Refusal('not-found', `${name} is not being moved`);
  return view;
}
