import type { Clock } from '../../shared/util/clock.ts';
import { pause } from '../../shared/util/wait.ts';
import { EngineError } from '../docker/engine.ts';

const MAX_WAIT_MS = 10_000;

/**
 * Runs a hook's slow preparation of each task in the background. The reconciler creates only a few containers at once,
 * so a task that waits long for a plugin fails for now and lets others go first. The outcome is kept for the task's
 * next try.
 */
export class Preparations<Result> {
  private readonly clock: Clock;
  private readonly inProgress = new Map<string, Promise<Result>>();

  constructor(clock: Clock) {
    this.clock = clock;
  }

  taskIds(): Iterable<string> {
    return this.inProgress.keys();
  }

  /**
   * Begins the task's preparation, or waits for the one in progress. `awaited` is what the task's reason says it waits
   * for.
   */
  async run(taskId: string, awaited: string, signal: AbortSignal, begin: () => Promise<Result>): Promise<Result> {
    const work = this.inProgress.get(taskId) ?? begin();
    this.inProgress.set(taskId, work);
    let hasEnded = false;
    const ended = work.finally(() => {
      hasEnded = true;
    });
    await pause(this.clock, MAX_WAIT_MS, signal, ended);
    if (!hasEnded) throw new EngineError('transient', `waiting for ${awaited}`);
    this.inProgress.delete(taskId);
    return work;
  }

  /** Waits for the task's preparation to end, and forgets it. Call this before undoing what the preparation does. */
  async finish(taskId: string): Promise<void> {
    await this.inProgress.get(taskId)?.catch(() => undefined);
    this.inProgress.delete(taskId);
  }
}
