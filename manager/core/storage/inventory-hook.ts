import { movesUnderWay, undoMove } from '../commands/volumes/moves.ts';
import type { Change } from '../state/records.ts';
import type { Turn } from '../state/transaction.ts';
import { setAsideKey } from '../state/volumes.ts';

export function followVolumes(turn: Turn, changes: Change[]): void {
  const { tables, setAsideByNode } = turn.state.volumes;
  for (const change of changes) {
    if (change.kind !== 'node' || change.after) continue;
    const { key: nodeId, before } = change;
    for (const move of movesUnderWay(turn.state)) {
      if ([move.fromNodeId, move.toNodeId].includes(nodeId)) undoMove(turn, move.id, `${before?.name} was removed`);
    }
    tables.stock.delete(nodeId);
    for (const aside of [...setAsideByNode.of(nodeId).values()]) tables.setAside.delete(setAsideKey(aside));
  }
}
