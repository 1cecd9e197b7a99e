import type { Change } from '../state/records.ts';
import type { Turn } from '../turn.ts';
import { stopUsers } from './moves.ts';
import { adoptOrphans, derivePins, pinTask } from './pinning.ts';

export function followData(turn: Turn, changes: Change[]): void {
  const { state } = turn;
  for (const change of changes) {
    if (change.kind === 'task') {
      const task = change.after?.nodeId === undefined ? undefined : state.tasks.get(change.key);
      if (task) pinTask(state, task);
    } else if (change.kind === 'cluster') {
      if (!state.cluster.hasPins) derivePins(state);
    } else if (change.kind === 'volumeMove') {
      const move = state.volumes.tables.volumeMove.get(change.key);
      if (move) stopUsers(turn, move);
    } else if (change.kind === 'stock' || change.kind === 'node') {
      const node = state.nodes.get(change.key);
      const before = change.kind === 'stock' ? change.before : state.volumes.tables.stock.get(change.key);
      if (node) adoptOrphans(turn, node, before);
    }
  }
}
