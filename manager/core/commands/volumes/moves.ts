// The stored steps of a volume move. The rest of a move is elsewhere:
// - manager/core/plan/volume-move.ts checks that it can be made, and works out what has to move together;
// - manager/workers/volumes/ has the agents copy the data, between `beginMove` and `finishMove`;
// - originals.ts goes back to the original that a move left behind;
// - ../restore/later-moves.ts catches up with the moves that a restored store has missed.
//
// Until `finishMove` the volume is still where it was, and everything since `beginMove` can be repeated from the start.

import type { MoveView } from '../../../../shared/api/volumes.ts';
import { Refusal } from '../../../../shared/util/errors.ts';
import { nodeNameOf } from '../../state/find.ts';
import { isWanted } from '../../state/queries.ts';
import type { State } from '../../state/state.ts';
import type { Transaction } from '../../state/transaction.ts';
import { setAsideKey, type VolumeMove } from '../../state/volumes.ts';
import { updateInventory, volumesIn } from '../../storage/inventory.ts';
import { markMove } from '../../storage/marks.ts';
import { repin, usersOf } from '../../storage/repinning.ts';

/** How many ended moves are kept, for clients that ask for the outcome later. */
const MAX_ENDED = 100;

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

export function moveView(state: State, { id, volumes, fromNodeId, toNodeId, services }: Move): MoveView {
  const [from, to] = [nodeNameOf(state, fromNodeId), nodeNameOf(state, toNodeId)];
  return { id, volumes, from, to, services, state: 'stopping', copiedBytes: 0, reason: null, warnings: [] };
}

/**
 * Records the move, which stops the tasks that use its volumes. The copies on the target are set aside until it is
 * finished.
 */
export function beginMove(tx: Transaction, move: Move): MoveView {
  const { volumes, ...shared } = move;
  const { tables } = tx.state.volumes;
  const view = moveView(tx.state, move);
  for (const volume of volumes) {
    const user = usersOf(tx.state, volume, move.fromNodeId).find((task) => task.oneOff && isWanted(task))?.oneOff;
    if (user)
      throw new Refusal(
        'conflict',
        `a "berth run" or "berth cp" of ${user.service} is using ${volume}; let it end first`,
      );
    tables.volumeMove.put({ volume, ...shared });
    tables.setAside.put({ volume, nodeId: move.toNodeId, what: 'copy', copyId: move.id, sinceMs: tx.nowMs });
    const message = `the volume ${volume} is being moved from ${view.from} to ${view.to}`;
    tx.emit({ type: 'volume.moving', message, node: view.from, actor: move.actor });
  }
  return view;
}

/** Replaces a move's records with its outcome. */
export function endMove({ state, nowMs }: Transaction, view: MoveView): MoveView {
  const { volumeMove, endedMove } = state.volumes.tables;
  for (const volume of view.volumes) volumeMove.delete(volume);
  const newestFirst = [...endedMove.values()].sort((a, b) => b.atMs - a.atMs);
  for (const old of newestFirst.slice(MAX_ENDED - 1)) endedMove.delete(old.view.id);
  return endedMove.put({ view, atMs: nowMs }).view;
}

/**
 * Makes the copies live, pins their slots to the target, and keeps the originals set aside. Does nothing if the move
 * was undone meanwhile.
 */
export function finishMove(tx: Transaction, id: string, outcome: Pick<MoveView, 'copiedBytes' | 'warnings'>): void {
  const move = findMove(tx.state, id);
  if (!move) return;
  const { fromNodeId, toNodeId, actor } = move;
  const { setAside } = tx.state.volumes.tables;
  const view = endMove(tx, { ...moveView(tx.state, move), ...outcome, state: 'moved' });
  const source = tx.state.volumes.inventories.get(fromNodeId);
  for (const volume of move.volumes) {
    const stack = source && volumesIn(source).find(({ name }) => name === volume)?.stack;
    setAside.delete(setAsideKey({ nodeId: toNodeId, volume }));
    setAside.put({ volume, nodeId: fromNodeId, what: 'original', sinceMs: tx.nowMs });
    updateInventory(tx, fromNodeId, volume, undefined);
    updateInventory(tx, toNodeId, volume, { name: volume, driver: 'local', isLocal: true, stack });
    repin(tx, volume, fromNodeId, toNodeId);
    markMove(tx, volume, { liveNodeId: toNodeId, oldNodeId: fromNodeId, oldRole: 'original' });
    const message = `the volume ${volume} was moved to ${view.to}; the original is kept on ${view.from}`;
    tx.emit({ type: 'volume.moved', message, node: view.to, actor });
  }
}

/**
 * Abandons a move. The unfinished copy stays set aside until its node discards it; the volume's users restart without
 * waiting for that.
 */
export function undoMove(tx: Transaction, id: string, reason: string, actor?: string): MoveView | undefined {
  const move = findMove(tx.state, id);
  if (!move) return undefined;
  const view = endMove(tx, { ...moveView(tx.state, move), state: 'undone', reason });
  for (const volume of move.volumes) {
    const message = `the volume ${volume} stays on ${view.from}: ${reason}`;
    tx.emit({ type: 'volume.move-undone', message, node: view.from, actor: actor ?? move.actor });
  }
  return view;
}
