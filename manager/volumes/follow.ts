import type { Change } from '../state/records.ts';
import { setAsideKey } from '../state/volumes.ts';
import type { Turn } from '../turn.ts';

export function followVolumes(turn: Turn, changes: Change[]): void {
  const { tables, setAsideByNode } = turn.state.volumes;
  for (const { kind, key: nodeId, after } of changes) {
    if (kind !== 'node' || after) continue;
    tables.stock.delete(nodeId);
    for (const aside of [...setAsideByNode.of(nodeId).values()]) tables.setAside.delete(setAsideKey(aside));
  }
}
