// Pauses and deadlines. They take a Clock, so that the simulator controls them too.
import type { Clock } from './clock.ts';

/** Waits for `delayMs`, or until `signal` is aborted or `work` ends. It never rejects, and leaves no timer behind. */
export function pause(clock: Clock, delayMs: number, signal?: AbortSignal, work?: Promise<unknown>): Promise<void> {
  return new Promise((resolve) => {
    const finish = (): void => {
      cancel();
      signal?.removeEventListener('abort', finish);
      resolve();
    };
    const cancel = clock.after(delayMs, finish);
    signal?.addEventListener('abort', finish);
    if (signal?.aborted) finish();
    work?.then(finish, finish);
  });
}

/**
 * Runs `work` with a signal that is aborted after `timeoutMs`. With a `lateError`, the result fails with that error at
 * the deadline even if the work ignores the signal, as a name look-up does.
 */
export async function withDeadline<Result>(
  clock: Clock,
  timeoutMs: number,
  work: (signal: AbortSignal) => Promise<Result>,
  lateError?: Error,
): Promise<Result> {
  const abort = new AbortController();
  let fail: (error: Error) => void;
  const late = new Promise<never>((_resolve, reject) => {
    fail = reject;
  });
  const cancel = clock.after(timeoutMs, () => {
    if (lateError) fail(lateError);
    abort.abort();
  });
  try {
    return await Promise.race([late, work(abort.signal)]);
  } finally {
    cancel();
  }
}
