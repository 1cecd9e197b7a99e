import type { Clock } from '../../shared/util/clock.ts';

/** Resolves when the time is up, the signal is aborted or `work` ends, and leaves no timer behind. */
export function waitAtMost(clock: Clock, delayMs: number, signal: AbortSignal, work?: Promise<unknown>): Promise<void> {
  return new Promise((resolve) => {
    const finish = (): void => {
      cancel();
      signal.removeEventListener('abort', finish);
      resolve();
    };
    const cancel = clock.after(delayMs, finish);
    signal.addEventListener('abort', finish);
    if (signal.aborted) finish();
    work?.then(finish, finish);
  });
}
