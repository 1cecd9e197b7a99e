// What all workers share. A worker does the I/O that the pure core can't: it asks nodes and registries, reads and writes
// files, and hands the results to the loop as commands.
import { setMaxListeners } from 'node:events';
import type { Clock } from '../../shared/util/clock.ts';
import type { Log } from '../../shared/util/log.ts';
import type { State } from '../core/state/state.ts';
import type { Dispatcher } from '../dispatcher/dispatcher.ts';
import type { Loop } from '../loop.ts';

/** The parts of a leading manager. Each worker picks those that it needs. */
export interface WorkerContext {
  /** May hold changes that aren't durable yet. Anything that is told to a user or a node is read through the loop. */
  state: State;
  loop: Loop;
  dispatcher: Dispatcher;
  clock: Clock;
  log: Log;
  /** Aborted when the manager stops, or stops leading. */
  stopping: AbortSignal;
}

/**
 * Runs a background worker whenever the manager may act by itself. It may not while a restore waits to be confirmed,
 * because a worker that acts on an old state can delete newer data. `start` is called each time that the worker may
 * begin, and its signal is aborted when the worker must stop.
 */
export function runWorker(
  { state, loop, stopping }: Pick<WorkerContext, 'state' | 'loop' | 'stopping'>,
  start: (signal: AbortSignal) => void,
): void {
  let run: AbortController | undefined;
  const startOrStop = (): void => {
    if (stopping.aborted || state.cluster.restored) {
      run?.abort();
      run = undefined;
    } else if (!run) {
      run = new AbortController();
      // Each call to a node listens to it, and Node would log a warning of a leak at the eleventh.
      setMaxListeners(0, run.signal);
      start(run.signal);
    }
  };
  loop.listen(startOrStop);
  stopping.addEventListener('abort', startOrStop);
  startOrStop();
}
