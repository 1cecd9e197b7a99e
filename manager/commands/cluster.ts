import type { Turn } from '../turn.ts';

/** A manager's first command. From here on, agents refuse the manager before it. */
export function takeOver(turn: Turn): void {
  const { state } = turn;
  state.clusters.put({ ...state.cluster, epoch: state.cluster.epoch + 1 });
  turn.emit({ type: 'manager.started', message: 'the manager started' });
  turn.work.addEverything(state);
}
