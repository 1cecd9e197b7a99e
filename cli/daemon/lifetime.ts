import { formatDuration } from '../../shared/util/quantity.ts';
import { within } from '../time.ts';
import type { Role } from './heap.ts';

const STOP_SIGNALS = ['SIGINT', 'SIGTERM'] as const;
const STOP_TIMEOUT_MS = 15_000;
const KEEP_ALIVE_MS = 3_600_000;

class StopAsked extends Error {}

export interface Daemon {
  /** Waits for the work, unless the daemon ends first: then it throws, and `runDaemon` takes over. */
  until<Result>(work: Promise<Result>): Promise<Result>;
  /** Steps run last to first, so an agent says goodbye while its manager still listens. */
  onStop(step: () => Promise<void>): void;
  failOn(failed: Promise<Error>): void;
  readonly ending: boolean;
}

/** Runs `body` until it fails or a signal comes, and then stops what it started. A signal is no failure. */
export async function runDaemon(body: (daemon: Daemon) => Promise<void>, role: Role = 'manager'): Promise<void> {
  (await import('./heap.ts')).spareMemory(role);
  // Signal handlers don't hold the process open, and an agent that waits may have nothing else that does.
  const keepAlive = setInterval(() => undefined, KEEP_ALIVE_MS);
  const end = new AbortController();
  const ended = new Promise<unknown>((resolve) =>
    end.signal.addEventListener('abort', () => resolve(end.signal.reason)),
  );
  const steps: (() => Promise<void>)[] = [];
  const failures: unknown[] = [];
  // The handlers stay through the stop: under npm one Ctrl-C arrives twice, and the second must not cut it short.
  const askToStop = (): void => end.abort(new StopAsked());
  for (const signal of STOP_SIGNALS) process.on(signal, askToStop);

  await body({
    until: (work) => Promise.race([work, ended.then((reason) => Promise.reject(reason))]),
    onStop: (step) => steps.push(step),
    failOn: (failed) => void failed.then((error) => end.abort(error)),
    get ending() {
      return end.signal.aborted;
    },
  }).catch((error: unknown) => {
    if (!(error instanceof StopAsked)) failures.push(error);
  });

  askToStop();
  for (const step of steps.toReversed()) {
    const late = new Error(`could not stop cleanly within ${formatDuration(STOP_TIMEOUT_MS)}`);
    await within(STOP_TIMEOUT_MS, step(), late).catch((error: unknown) => failures.push(error));
  }
  clearInterval(keepAlive);
  for (const signal of STOP_SIGNALS) process.off(signal, askToStop);
  if (failures.length > 0) throw failures[0];
}
