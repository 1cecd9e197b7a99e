import type { Applied, LogEntry, Progress } from '../shared/api.ts';
import { messageOf } from '../shared/errors.ts';
import { formatDuration } from '../shared/quantity.ts';
import { type Cluster, type Query, withQuery } from './cluster.ts';
import type { WaitFlags } from './flags.ts';
import { isTerminal, type Output } from './output/output.ts';
import { LiveProgress, PlainProgress, type Snapshot } from './output/progress.ts';
import { plainLogText, printable } from './output/text.ts';
import { pollProgress } from './wait.ts';

const LOG_LINES = 10;
const LOG_TIMEOUT_MS = 5000;
const MAX_LOGS_FETCHED = 10;

const ACTION_WORDS = { create: 'Creating', update: 'Updating', unchanged: 'Unchanged:', remove: 'Removing' };

export interface Session {
  cluster: Pick<Cluster, 'call' | 'lines'>;
  output: Output;
}

export interface Rollout {
  outcome: 'converged' | 'failed' | 'timeout' | 'detached';
  progress: Progress | null;
  /** What went wrong, for the user. */
  error: string | null;
}

export interface RolloutOptions extends WaitFlags {
  /** Plain lines even on a terminal, where something else writes to it too. */
  plain?: boolean;
}

export function announce(output: Output, { services, warnings }: Applied): void {
  output.warn(warnings);
  output.say(
    Object.entries(ACTION_WORDS).flatMap(([action, word]) => {
      const names = services.filter((service) => service.action === action).map((service) => service.name);
      return names.length === 0 ? [] : [`${word} ${names.join(', ')}`];
    }),
  );
}

async function lastLogLines({ cluster }: Session, taskId: string): Promise<string[]> {
  const path = withQuery('/v1/logs', { of: taskId, tail: LOG_LINES });
  const lines: string[] = [];
  try {
    for await (const entry of cluster.lines<LogEntry>(path, AbortSignal.timeout(LOG_TIMEOUT_MS))) {
      if ('text' in entry) lines.push(`    | ${plainLogText(entry.text)}`);
    }
  } catch (error) {
    return [`    (its log can't be read: ${printable(messageOf(error))})`];
  }
  return lines.length === 0 ? [] : [`    last lines of task ${printable(taskId)}:`, ...lines.slice(-LOG_LINES)];
}

async function explain(session: Session, headline: string, { progress, outage }: Snapshot): Promise<string> {
  const unfinished = progress?.services.filter((service) => service.verdict !== 'converged') ?? [];
  const details = await Promise.all(
    unfinished.map(async ({ name, running, desired, message, failingTaskId }, index) => [
      printable(`  ${name} (${running}/${desired} running): ${message ?? 'not finished'}`),
      ...(failingTaskId !== null && outage === null && index < MAX_LOGS_FETCHED
        ? await lastLogLines(session, failingTaskId)
        : []),
    ]),
  );
  return [
    outage === null ? headline : `${headline}: ${printable(outage)}`,
    ...details.flat(),
    'The change stays in place and the cluster keeps trying; `berth ps` shows how it goes.',
  ].join('\n');
}

/** Shows the progress of a change that the manager has accepted, until it ends. `what` names it: "deploying demo". */
export async function followRollout(
  session: Session,
  what: string,
  query: Query,
  { detach, timeout: timeoutMs, plain }: RolloutOptions,
): Promise<Rollout> {
  if (detach) return { outcome: 'detached', progress: null, error: null };
  const { cluster, output } = session;
  const live = isTerminal(output.stdout) && !output.json && !plain;
  const view = live ? new LiveProgress(output) : new PlainProgress(output);
  const ask = (): Promise<Progress> => cluster.call('GET', withQuery('/v1/progress', query));
  const last = await pollProgress(ask, timeoutMs, (snapshot) => view.show(snapshot)).finally(() => view.finish());
  const { progress } = last;
  if (progress?.verdict === 'converged') return { outcome: 'converged', progress, error: null };
  const failed = progress?.verdict === 'failed';
  const headline = failed ? `${what} failed` : `${what} timed out after ${formatDuration(timeoutMs)}`;
  return { outcome: failed ? 'failed' : 'timeout', progress, error: await explain(session, headline, last) };
}

/** Prints the command's result, with `done` if it converged, and throws if it went wrong. */
export function conclude<Result extends Rollout>(output: Output, result: Result, done: string[]): void {
  output.result(result, () => (result.outcome === 'converged' ? done : []));
  if (result.error !== null) throw new Error(result.error);
}
