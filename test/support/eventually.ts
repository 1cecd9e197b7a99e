import { setTimeout as sleep } from 'node:timers/promises';

/**
 * Tries `condition` until it neither throws nor returns false, and returns its value. At the deadline it throws the
 * last failure, so an `expect` inside shows its difference.
 */
export async function eventually<T>(condition: () => T | Promise<T>, { timeoutMs = 40_000, intervalMs = 200 } = {}) {
  const deadlineMs = performance.now() + timeoutMs;
  let failure: unknown;
  do {
    try {
      const value = await condition();
      if (value !== false) return value;
      failure = new Error(`still false after ${timeoutMs} ms: ${condition}`);
    } catch (error) {
      failure = error;
    }
    await sleep(intervalMs);
  } while (performance.now() < deadlineMs);
  throw failure;
}

/** Checks an assertion again and again for a span of time, to show that something does not happen. */
export async function throughout(durationMs: number, assertion: () => unknown, { intervalMs = 200 } = {}) {
  const deadlineMs = performance.now() + durationMs;
  while (performance.now() < deadlineMs) {
    await assertion();
    await sleep(intervalMs);
  }
  await assertion();
}
