import { type Cancel, systemClock } from '../shared/util/clock.ts';

export function sleep(delayMs: number): Promise<void> {
  return new Promise((resolve) => systemClock.after(delayMs, resolve));
}

/** Fails with `lateError` if the work isn't done in time. The work itself is not stopped. */
export function within<Result>(timeoutMs: number, work: Promise<Result>, lateError: Error): Promise<Result> {
  let cancel: Cancel;
  const late = new Promise<never>((_resolve, reject) => {
    cancel = systemClock.after(timeoutMs, () => reject(lateError));
  });
  return Promise.race([work, late]).finally(() => cancel());
}
