import type { Applied, Progress } from '../../shared/api/schemas.ts';
import { Unreachable } from '../../shared/client/dial.ts';
import { systemClock } from '../../shared/util/clock.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { formatDuration } from '../../shared/util/quantity.ts';
import { type Query, withQuery } from '../client/cluster.ts';
import { Patience } from '../client/reconnect.ts';
import type { Session } from '../context.ts';
import type { WaitFlags } from '../flags.ts';
import { isTerminal, type Output } from '../output/output.ts';
import type { Snapshot } from '../output/progress.ts';
import { LiveProgress, PlainProgress } from '../output/progress.ts';
import { sleep, within } from '../time.ts';
import { explainFailure } from './failure.ts';

/** Names have up to 127 characters, and a request's head up to 16 KiB. */
const SERVICES_PER_QUERY = 100;

const ACTION_WORDS = { create: 'Creating', update: 'Updating', unchanged: 'Unchanged:', remove: 'Removing' };

export interface Rollout {
  outcome: 'converged' | 'failed' | 'timeout' | 'detached';
  progress: Progress | null;
  /** What went wrong, for the user. */
  error: string | null;
  /** All that were seen while waiting. */
  warnings: string[];
}

export interface RolloutOptions extends WaitFlags {
  /** Plain lines even on a terminal, where something else writes to it too. */
  plain?: boolean;
}

function announce(output: Output, { services, warnings }: Applied): void {
  output.warn(warnings);
  output.say(
    Object.entries(ACTION_WORDS).flatMap(([action, word]) => {
      const names = services.filter((service) => service.action === action).map((service) => service.name);
      return names.length === 0 ? [] : [`${word} ${names.join(', ')}`];
    }),
  );
}

/** The scopes that cover the services of a change. */
export function servicesOf({ services }: { services: { name: string }[] }): Query[] {
  const names = services.map(({ name }) => name);
  return Array.from({ length: Math.ceil(names.length / SERVICES_PER_QUERY) }, (_, index) => ({
    services: names.slice(index * SERVICES_PER_QUERY, (index + 1) * SERVICES_PER_QUERY).join(','),
  }));
}

async function askProgress({ cluster }: Session, scopes: Query[]): Promise<Progress> {
  const parts = await Promise.all(
    scopes.map((scope) => cluster.call<Progress>('GET', withQuery('/v1/progress', scope))),
  );
  const verdicts = new Set(parts.map(({ verdict }) => verdict));
  return {
    verdict: verdicts.has('working') ? 'working' : verdicts.has('failed') ? 'failed' : 'converged',
    services: parts.flatMap(({ services }) => services),
    warnings: parts.flatMap(({ warnings }) => warnings),
  };
}

/** Shows the progress of a change that the manager has accepted, until it ends. `what` names it: "deploying demo". */
export async function followRollout(
  session: Session,
  what: string,
  scopes: Query[],
  { detach, timeout: timeoutMs, plain }: RolloutOptions,
): Promise<Rollout> {
  // With nothing to wait for, there is nothing to detach from.
  if (detach && scopes.length > 0) return { outcome: 'detached', progress: null, error: null, warnings: [] };
  const { cluster, output } = session;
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
  const error = await explainFailure(cluster, headline, last);
  return { outcome: failed ? 'failed' : 'timeout', progress, error, warnings };
}

/** Tells what the manager made of a change, and follows it. */
export async function followApplied(
  session: Session,
  what: string,
  applied: Applied,
  scopes: Query[],
  options: RolloutOptions,
): Promise<Applied & Rollout> {
  announce(session.output, applied);
  const rollout = await followRollout(
    session,
    what,
    scopes.map((scope) => ({ ...scope, since: applied.sequence })),
    options,
  );
  return { ...applied, ...rollout, warnings: [...new Set([...applied.warnings, ...rollout.warnings])] };
}

/** Prints the command's result, with `done` if it converged, and throws if it went wrong. */
export function conclude<Result extends Rollout>(output: Output, result: Result, done: string[]): void {
  output.result(result, () => (result.outcome === 'converged' ? done : []));
  if (result.error !== null) throw new Error(result.error);
}

/** The pause is a tenth of the time waited so far, so it adds at most that share to any wait. */
const PAUSE_SHARE = 0.1;
const MIN_PAUSE_MS = 25;
const MAX_PAUSE_MS = 1000;
/** Even with no time left, a poll gets this long to be answered. */
const MIN_ANSWER_MS = 2000;

/** Polls until the verdict is no longer `working` or the time is up, and gives the last that it saw. */
export async function pollProgress(
  ask: () => Promise<Progress>,
  timeoutMs: number,
  onSnapshot: (snapshot: Snapshot) => void,
): Promise<Snapshot> {
  const startMs = systemClock.monotonicMs();
  const elapsed = (): number => systemClock.monotonicMs() - startMs;
  let progress: Progress | null = null;
  const patience = new Patience();
  for (;;) {
    let outage: string | null = null;
    try {
      const answerMs = Math.max(timeoutMs - elapsed(), MIN_ANSWER_MS);
      progress = await within(answerMs, ask(), new Unreachable('no answer from the manager'));
      patience.answered();
    } catch (error) {
      if (!patience.bears(error)) throw error;
      outage = messageOf(error);
    }
    const snapshot = { progress, outage, elapsedMs: elapsed() };
    onSnapshot(snapshot);
    const leftMs = timeoutMs - snapshot.elapsedMs;
    if (leftMs <= 0 || (progress !== null && progress.verdict !== 'working')) return snapshot;
    await sleep(Math.min(Math.max(snapshot.elapsedMs * PAUSE_SHARE, MIN_PAUSE_MS), MAX_PAUSE_MS, leftMs));
  }
}
