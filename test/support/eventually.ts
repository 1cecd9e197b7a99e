import { setTimeout as sleep } from 'node:timers/promises';

/**
 * Runs `attempt` until it doesn't throw, and returns its value. It is for assertions, and for commands that may fail at
 * first. At the deadline it throws the last failure, so an `expect` inside shows its difference.
 */
export async function untilPasses<T>(attempt: () => T | Promise<T>, { timeoutMs = 40_000, intervalMs = 200 } = {}) {
  const deadlineMs = performance.now() + timeoutMs;
  let failure: unknown;
  do {
    try {
      return await attempt();
    } catch (error) {
      failure = error;
    }
    await sleep(intervalMs);
  } while (performance.now() < deadlineMs);
  throw failure;
}

/** Waits for `condition` to give a value, and returns it. `false`, `undefined`, `null` and an error all mean "not yet". */
export function eventually<T>(condition: () => T | Promise<T>, options?: Parameters<typeof untilPasses>[1]) {
  return untilPasses(async () => {
    const value = await condition();
    if (value === false || value === undefined || value === null) throw new Error(`still ${value}: ${condition}`);
    return value as Exclude<NonNullable<Awaited<T>>, false>;
  }, options);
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
