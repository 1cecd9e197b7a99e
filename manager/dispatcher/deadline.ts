import type { Clock } from '../../shared/util/clock.ts';

/** Runs calls to a node with a signal that is aborted when their time is up. */
export function withDeadline<Result>(
  clock: Clock,
  timeoutMs: number,
  work: (signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  const late = new AbortController();
  const cancel = clock.after(timeoutMs, () => late.abort());
  return work(late.signal).finally(cancel);
}
