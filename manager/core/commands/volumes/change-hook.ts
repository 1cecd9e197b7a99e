import type { Change } from '../../state/records.ts';
import type { Transaction } from '../../state/transaction.ts';
import { setAsideKey } from '../../state/volumes.ts';
import { movesUnderWay, undoMove } from './moves.ts';

/** The change hook for volumes. When a node is removed, it undoes the moves to or from it, and forgets its volumes. */
export function onVolumeChanges(tx: Transaction, changes: Change[]): void {
  const { tables, inventories, setAsideByNode } = tx.state.volumes;
  for (const change of changes) {
    if (change.kind !== 'node' || change.after) continue;
    const { key: nodeId, before } = change;
    for (const move of movesUnderWay(tx.state)) {
      if ([move.fromNodeId, move.toNodeId].includes(nodeId)) undoMove(tx, move.id, `${before?.name} was removed`);
    }
    inventories.delete(nodeId);
    for (const aside of [...setAsideByNode.of(nodeId).values()]) tables.setAside.delete(setAsideKey(aside));
  }
}
