import type { LogEntry, Progress, ServiceView } from '../../shared/api/schemas.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { type Cluster, withQuery } from '../client/cluster.ts';
import type { Snapshot } from '../output/progress.ts';
import { plainLogText, printable } from '../output/text.ts';
import { within } from '../time.ts';

type Reader = Pick<Cluster, 'call' | 'lines'>;
type Unfinished = Progress['services'][number];

const LOG_LINES = 10;
const ANSWER_TIMEOUT_MS = 5000;
const MAX_LOGS_FETCHED = 10;

const KEEPS_TRYING = 'The change stays in place and the cluster keeps trying; `berth ps` shows how it goes.';

async function lastLogLines(cluster: Reader, taskId: string): Promise<string[]> {
  const path = withQuery('/v1/logs', { of: taskId, tail: LOG_LINES });
  const lines: string[] = [];
  try {
    for await (const entry of cluster.lines<LogEntry>(path, AbortSignal.timeout(ANSWER_TIMEOUT_MS))) {
      if ('text' in entry) lines.push(`    | ${plainLogText(entry.text)}`);
    }
  } catch (error) {
    return [`    (its log can't be read: ${printable(messageOf(error))})`];
  }
  return lines.length === 0 ? [] : [`    last lines of task ${printable(taskId)}:`, ...lines.slice(-LOG_LINES)];
}

/** What the cluster does next about a service, and so what is left to the user. */
function outlookOf({ name, verdict }: Unfinished, view: ServiceView | undefined): string {
  if (verdict !== 'failed') return KEEPS_TRYING;
  if (view?.update?.state === 'paused') {
    return `${name} stays as it is until the next deploy, or \`berth rollback ${name}\`.`;
  }
  // A rollback that somebody asked for has no failure to tell of.
  if (view?.update?.kind === 'rollback' && view.update.state !== 'blocked' && view.update.message !== null) {
    const goes = view.update.state === 'completed' ? 'is back on' : 'is going back to';
    return `${name} ${goes} its previous release; \`berth history ${view.stack}\` lists both.`;
  }
  if (view?.job?.lastResult === 'failed' && view.running === 0) return `\`berth restart ${name}\` runs the job again.`;
  return KEEPS_TRYING;
}

async function outlook(cluster: Reader, unfinished: Unfinished[]): Promise<string[]> {
  if (!unfinished.some(({ verdict }) => verdict === 'failed')) return [KEEPS_TRYING];
  try {
    const views = await within(ANSWER_TIMEOUT_MS, cluster.call<ServiceView[]>('GET', '/v1/services'), new Error());
    const byName = new Map(views.map((view) => [view.name, view]));
    return [...new Set(unfinished.map((service) => printable(outlookOf(service, byName.get(service.name)))))];
  } catch {
    // The failure itself matters more than why the manager has stopped answering since.
    return ['`berth ls` shows how it stands.'];
  }
}

/** Why a wait ended badly: each unfinished service with its reason and its task's last lines, and what happens next. */
export async function explainFailure(cluster: Reader, headline: string, last: Snapshot): Promise<string> {
  const { progress, outage } = last;
  const unfinished = progress?.services.filter((service) => service.verdict !== 'converged') ?? [];
  const logged = outage === null ? unfinished.flatMap(({ failingTaskId }) => failingTaskId ?? []) : [];
  const fetched = new Set(logged.slice(0, MAX_LOGS_FETCHED));
  const parts = await Promise.all([
    ...unfinished.map(async ({ name, running, earlier, desired, message, failingTaskId }) => [
      printable(
        `  ${name} (${running}/${desired} ${earlier ? `updated, ${earlier} on the earlier release` : 'running'}): ${message ?? 'not finished'}`,
      ),
      ...(failingTaskId !== null && fetched.has(failingTaskId) ? await lastLogLines(cluster, failingTaskId) : []),
    ]),
    outlook(cluster, unfinished),
  ]);
  return [outage === null ? headline : `${headline}: ${printable(outage)}`, ...parts.flat()].join('\n');
}
