import type { Change } from '../../state/records.ts';
import type { Transaction } from '../../state/transaction.ts';
import { setAsideKey, staleAreaKey } from '../../state/volumes.ts';
import { movesUnderWay, undoMove } from './moves.ts';
import { concernsStandbys, reviewStandbys } from './standbys.ts';

/** The change hook for volumes. It keeps standbys in step with their services. When a node is removed, it undoes the moves to or from it, and forgets its volumes. */
export function onVolumeChanges(tx: Transaction, changes: Change[]): void {
  const { tables, inventories, setAsideByNode } = tx.state.volumes;
  if (changes.some((change) => concernsStandbys(tx.state, change))) reviewStandbys(tx);
  for (const change of changes) {
    if (change.kind !== 'node' || change.after) continue;
    const { key: nodeId, before } = change;
    for (const move of movesUnderWay(tx.state)) {
      const needed = [move.toNodeId, !move.staged?.isSourceLost && move.fromNodeId];
      if (needed.includes(nodeId)) undoMove(tx, move.id, `${before?.name} was removed`);
    }
    inventories.delete(nodeId);
    for (const area of [...tables.staleArea.values()])
      if (area.nodeId === nodeId) tables.staleArea.delete(staleAreaKey(area));
    for (const aside of [...setAsideByNode.of(nodeId).values()]) tables.setAside.delete(setAsideKey(aside));
  }
}
