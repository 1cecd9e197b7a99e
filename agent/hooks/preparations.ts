import type { Clock } from '../../shared/util/clock.ts';
import { pause } from '../../shared/util/wait.ts';
import { EngineError } from '../docker/engine.ts';

export const PATIENCE_MS = 10_000;

/**
 * Each task's preparation that is under way. The runtime creates only a few containers at once, so one that waits for a
 * slow plugin goes on in the background and gives its turn to others. Its outcome is kept for the task's next try.
 */
export class Preparations<Result> {
  private readonly clock: Clock;
  private readonly underWay = new Map<string, Promise<Result>>();

  constructor(clock: Clock) {
    this.clock = clock;
  }

  taskIds(): Iterable<string> {
    return this.underWay.keys();
  }

  async run(taskId: string, awaited: string, signal: AbortSignal, begin: () => Promise<Result>): Promise<Result> {
    const work = this.underWay.get(taskId) ?? begin();
    this.underWay.set(taskId, work);
    let hasEnded = false;
    const ended = work.finally(() => {
      hasEnded = true;
    });
    await pause(this.clock, PATIENCE_MS, signal, ended);
    if (!hasEnded) throw new EngineError('transient', `waiting for ${awaited}`);
    this.underWay.delete(taskId);
    return work;
  }

  /** Nothing may be undone while it is still being done. */
  async finish(taskId: string): Promise<void> {
    await this.underWay.get(taskId)?.catch(() => undefined);
    this.underWay.delete(taskId);
  }
}
