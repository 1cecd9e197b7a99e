// Follows a change that the manager has accepted, showing its progress until it converges, fails or times out.
import type { QueryOf } from '../../shared/api/routes.ts';
import type { Applied, Progress } from '../../shared/api/schemas.ts';
import { Unreachable } from '../../shared/client/dial.ts';
import { HELD_FOR_DATA } from '../../shared/model/storage.ts';
import { systemClock } from '../../shared/util/clock.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { formatDuration } from '../../shared/util/quantity.ts';
import { pause, withDeadline } from '../../shared/util/wait.ts';
import { RetryPolicy } from '../client/reconnect.ts';
import type { Session } from '../context.ts';
import type { WaitFlags } from '../flags.ts';
import { isTerminal, type Output } from '../output/output.ts';
import type { Snapshot } from '../output/progress.ts';
import { LiveProgress, PlainProgress } from '../output/progress.ts';
import { explainFailure } from './failure.ts';

/** Keeps a URL within the 16 KiB limit on a request's head. A name has up to 127 characters. */
const SERVICES_PER_QUERY = 100;

const ACTION_WORDS = { create: 'Creating', update: 'Updating', unchanged: 'Unchanged:', remove: 'Removing' };

/** How a wait for a change ended. Commands print this with `--json`. */
export interface Rollout {
  outcome: 'converged' | 'failed' | 'timeout' | 'detached';
  progress: Progress | null;
  /** What went wrong, for the user. */
  error: string | null;
  /** Every warning that was seen while waiting. */
  warnings: string[];
}

/** What to ask the progress of: a stack, some services, or a node that is being drained. */
type Scope = QueryOf<'GET /v1/progress'>;

export interface RolloutOptions extends WaitFlags {
  /** Print plain lines even on a terminal, because something else (a daemon's log) writes there too. */
  plain?: boolean;
  /** What to say in place of "Updating". */
  doing?: string;
}

function printApplied(output: Output, { services, warnings }: Applied, doing = ACTION_WORDS.update): void {
  output.warn(warnings);
  output.print(
    Object.entries({ ...ACTION_WORDS, update: doing }).flatMap(([action, word]) => {
      const names = services.filter((service) => service.action === action).map((service) => service.name);
      return names.length === 0 ? [] : [`${word} ${names.join(', ')}`];
    }),
  );
}

/** Splits a change's services into progress queries that each fit in a URL. */
export function servicesOf({ services }: { services: { name: string }[] }): Scope[] {
  const names = services.map(({ name }) => name);
  return Array.from({ length: Math.ceil(names.length / SERVICES_PER_QUERY) }, (_, index) => ({
    services: names.slice(index * SERVICES_PER_QUERY, (index + 1) * SERVICES_PER_QUERY).join(','),
  }));
}

async function askProgress({ api }: Session, scopes: Scope[]): Promise<Progress> {
  const parts = await Promise.all(scopes.map((scope) => api.call('GET /v1/progress', { query: scope })));
  const verdicts = new Set(parts.map(({ verdict }) => verdict));
  return {
    verdict: verdicts.has('working') ? 'working' : verdicts.has('failed') ? 'failed' : 'converged',
    services: parts.flatMap(({ services }) => services),
    warnings: parts.flatMap(({ warnings }) => warnings),
  };
}

/** Shows a change's progress until it ends. `what` names the change in messages, such as "deploying demo". */
export async function followRollout(
  session: Session,
  what: string,
  scopes: Scope[],
  { detach, timeout: timeoutMs, plain }: RolloutOptions,
): Promise<Rollout> {
  // With nothing to wait for, there is nothing to detach from.
  if (detach && scopes.length > 0) return { outcome: 'detached', progress: null, error: null, warnings: [] };
  const { api, output } = session;
  const live = isTerminal(output.stdout) && !output.json && !plain;
  const view = live ? new LiveProgress(output) : new PlainProgress(output);
  const seen = new Set<string>();
  const last = await pollProgress(
    () => askProgress(session, scopes),
    timeoutMs,
    (snapshot) => {
      for (const warning of snapshot.progress?.warnings ?? []) seen.add(warning);
      view.show(snapshot);
    },
  ).finally(() => {
    view.finish();
    output.warn([...seen]);
  });
  const [{ progress }, warnings] = [last, [...seen]];
  if (progress?.verdict === 'converged') return { outcome: 'converged', progress, error: null, warnings };
  const failed = progress?.verdict === 'failed';
  const headline = failed ? `${what} failed` : `${what} timed out after ${formatDuration(timeoutMs)}`;
  const error = await explainFailure(api, headline, last);
  return { outcome: failed ? 'failed' : 'timeout', progress, error, warnings };
}

/** Prints which services a change creates, updates and removes, and then follows its rollout. */
export async function followApplied(
  session: Session,
  what: string,
  applied: Applied,
  scopes: Scope[],
  options: RolloutOptions,
): Promise<Applied & Rollout> {
  printApplied(session.output, applied, options.doing);
  const rollout = await followRollout(
    session,
    what,
    scopes.map((scope) => ({ ...scope, since: applied.sequence })),
    options,
  );
  return { ...applied, ...rollout, warnings: [...new Set([...applied.warnings, ...rollout.warnings])] };
}

/**
 * Gives the lines `done`, or a line that says that nothing is running if every one of the services is stopped. `names` are
 * the stacks and services that the command was about.
 */
export function unlessAllStopped({ progress }: Rollout, names: string[], done: string[]): string[] {
  const services = progress?.services ?? [];
  const [first] = services;
  if (!first || services.some(({ stopped }) => !stopped)) return done;
  // A service with 0 replicas needs `berth scale` instead, which its message says.
  if (services.length > 1 && services.some(({ message }) => message?.includes('"berth start ')))
    return [`Nothing is running. \`berth start ${names.join(' ')}\` starts what is stopped.`];
  return [`Nothing is running. ${first.name}: ${first.message}.`];
}

/** Prints the command's result, with the `done` lines if the rollout converged. Throws if it failed or timed out. */
export function printOutcome<Result extends Rollout>(output: Output, result: Result, done: string[]): void {
  output.result(result, () => (result.outcome === 'converged' ? done : []));
  if (result.error !== null) throw new Error(result.error);
}

/** The pause is a tenth of the time waited so far, so it adds at most that share to any wait. */
const PAUSE_SHARE = 0.1;
const MIN_PAUSE_MS = 25;
const MAX_PAUSE_MS = 1000;
/** A poll gets at least this long to be answered, even at the deadline. */
const MIN_ANSWER_MS = 2000;

/** Longer than an agent takes to look again at a task that it holds back, and to start it. */
const HELD_RECHECK_MS = 5000;

function isHeldForData({ verdict, services }: Progress): boolean {
  return verdict === 'failed' && services.some(({ message }) => message?.includes(HELD_FOR_DATA));
}

/** Polls until the verdict is no longer `working` or the time is up, and returns the last snapshot. */
async function pollProgress(
  ask: () => Promise<Progress>,
  timeoutMs: number,
  onSnapshot: (snapshot: Snapshot) => void,
): Promise<Snapshot> {
  const startMs = systemClock.monotonicMs();
  const elapsed = (): number => systemClock.monotonicMs() - startMs;
  let progress: Progress | null = null;
  // A task that was held back before this command may be about to start, since the user has just removed the cause.
  let mayBeStale = true;
  const retries = new RetryPolicy();
  for (;;) {
    let outage: string | null = null;
    try {
      const answerMs = Math.max(timeoutMs - elapsed(), MIN_ANSWER_MS);
      progress = await withDeadline(systemClock, answerMs, () => ask(), new Unreachable('no answer from the manager'));
      retries.succeeded();
      mayBeStale &&= isHeldForData(progress);
    } catch (error) {
      if (!retries.shouldRetry(error)) throw error;
      outage = messageOf(error);
    }
    const snapshot = { progress, outage, elapsedMs: elapsed() };
    const leftMs = timeoutMs - snapshot.elapsedMs;
    mayBeStale &&= !outage && leftMs > 0 && snapshot.elapsedMs < HELD_RECHECK_MS;
    if (!mayBeStale) onSnapshot(snapshot);
    if (leftMs <= 0 || (progress !== null && progress.verdict !== 'working' && !mayBeStale)) return snapshot;
    await pause(systemClock, Math.min(Math.max(snapshot.elapsedMs * PAUSE_SHARE, MIN_PAUSE_MS), MAX_PAUSE_MS, leftMs));
  }
}
