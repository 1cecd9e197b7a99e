// The life of a foreground process: it runs until a signal or a failure, and then shuts down in order.

import { systemClock } from '../../shared/util/clock.ts';
import { formatDuration } from '../../shared/util/quantity.ts';
import { withDeadline } from '../../shared/util/wait.ts';
import type { Role } from './heap.ts';
import { HAS_PARENT, restart } from './restart.ts';

const STOP_SIGNALS = ['SIGINT', 'SIGTERM'] as const;
const STOP_TIMEOUT_MS = 15_000;
const KEEP_ALIVE_MS = 3_600_000;

class StopAsked extends Error {}

/** What the body of `runDaemon` uses to wait, and to register its clean-up. */
export interface Daemon {
  /** Waits for the work, but throws if the daemon is told to stop first. `runDaemon` catches that and shuts down. */
  until<Result>(work: Promise<Result>): Promise<Result>;
  /** Registers a shutdown step. Steps run in reverse, so an agent can sign off while its manager still listens. */
  onStop(step: () => Promise<void>): void;
  /** Shuts the daemon down with the error that `failed` resolves to. */
  failOn(failed: Promise<Error>): void;
  /** Shuts the daemon down, and has it started again for as long as the trial of a new version is open. */
  restart(isTrialOpen: () => Promise<boolean>): void;
  readonly ending: boolean;
}

/** Runs `body` until it fails or a signal comes, and then stops what it started. A signal counts as success. */
export async function runDaemon(body: (daemon: Daemon) => Promise<void>, role: Role): Promise<void> {
  (await import('./heap.ts')).setHeapFlags(role);
  // Signal handlers don't keep the process alive, and a waiting agent may have nothing else that does.
  const keepAlive = setInterval(() => undefined, KEEP_ALIVE_MS);
  const end = new AbortController();
  const ended = new Promise<unknown>((resolve) =>
    end.signal.addEventListener('abort', () => resolve(end.signal.reason)),
  );
  const steps: (() => Promise<void>)[] = [];
  const failures: unknown[] = [];
  // The handlers stay during shutdown. Under npm one Ctrl-C arrives twice, and the second must not cut it short.
  const askToStop = (): void => end.abort(new StopAsked());
  let isTrialOpen: (() => Promise<boolean>) | undefined;
  const onSignal = (): void => {
    isTrialOpen = undefined;
    askToStop();
  };
  for (const signal of STOP_SIGNALS) process.on(signal, onSignal);
  if (process.env[HAS_PARENT]) process.on('disconnect', onSignal);

  await body({
    until: (work) => Promise.race([work, ended.then((reason) => Promise.reject(reason))]),
    onStop: (step) => steps.push(step),
    failOn: (failed) => void failed.then((error) => end.abort(error)),
    restart(isOpen) {
      if (!end.signal.aborted) isTrialOpen = isOpen;
      askToStop();
    },
    get ending() {
      return end.signal.aborted;
    },
  }).catch((error: unknown) => {
    if (!(error instanceof StopAsked)) failures.push(error);
  });

  askToStop();
  for (const step of steps.toReversed()) {
    const late = new Error(`could not stop cleanly within ${formatDuration(STOP_TIMEOUT_MS)}`);
    await withDeadline(systemClock, STOP_TIMEOUT_MS, () => step(), late).catch((error: unknown) =>
      failures.push(error),
    );
  }
  clearInterval(keepAlive);
  for (const signal of STOP_SIGNALS) process.off(signal, onSignal);
  if (isTrialOpen) await restart(isTrialOpen);
  if (failures.length > 0) throw failures[0];
}
