// The report that a command prints when a rollout fails or times out.
import { SUPERSEDED } from '../../shared/api/phrases.ts';
import type { Progress, ServiceView, TaskView } from '../../shared/api/schemas.ts';
import type { ManagerApi } from '../../shared/client/api.ts';
import { systemClock } from '../../shared/util/clock.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { someNames } from '../../shared/util/text.ts';
import { withDeadline } from '../../shared/util/wait.ts';
import type { Snapshot } from '../output/progress.ts';
import { plainLogText, printable } from '../output/text.ts';

type Unfinished = Progress['services'][number];

const LOG_LINES = 10;
const ANSWER_TIMEOUT_MS = 5000;
const MAX_LOGS_FETCHED = 10;

const STAYS =
  'stays in place and the cluster keeps trying; `berth ps` shows how it goes, and `berth why` what to change.';
const KEEPS_TRYING = `The change ${STAYS}`;

async function lastLogLines(api: ManagerApi, taskId: string): Promise<string[]> {
  const query = { of: taskId, tail: LOG_LINES };
  const lines: string[] = [];
  try {
    for await (const entry of api.lines('GET /v1/logs', { query, signal: AbortSignal.timeout(ANSWER_TIMEOUT_MS) })) {
      if ('text' in entry) lines.push(`    | ${plainLogText(entry.text)}`);
    }
  } catch (error) {
    return [`    (its log can't be read: ${printable(messageOf(error))})`];
  }
  return lines.length === 0 ? [] : [`    last lines of task ${printable(taskId)}:`, ...lines.slice(-LOG_LINES)];
}

/** What the cluster will do next about an unfinished service, and what the user can do. */
function nextStepFor({ name, verdict }: Unfinished, view: ServiceView | undefined, tasks: TaskView[]): string {
  if (verdict !== 'failed') return KEEPS_TRYING;
  if (view?.update?.state === 'paused') {
    return `${name} stays as it is until the next deploy, or \`berth rollback ${name}\`.`;
  }
  // Only an automatic rollback has a message, which is the failure that caused it.
  if (view?.update?.kind === 'rollback' && view.update.state !== 'blocked' && view.update.message !== null) {
    const goes = view.update.state === 'completed' ? 'is back on' : 'is going back to';
    return `${name} ${goes} its previous release; \`berth history ${view.stack}\` lists both.`;
  }
  if (view?.job?.lastResult === 'failed' && view.running === 0) return `\`berth restart ${name}\` runs the job again.`;
  if (tasks.some(({ service, desired, state }) => service === name && desired === 'running' && state === 'failed'))
    return `${name} stays failed, as its restart policy says. Deploy again, or run \`berth restart ${name}\`.`;
  return KEEPS_TRYING;
}

async function ownNextSteps(api: ManagerApi, unfinished: Unfinished[]): Promise<string[]> {
  const failed = unfinished.filter(({ verdict }) => verdict === 'failed');
  if (failed.length === 0) return [KEEPS_TRYING];
  const ask = async (): Promise<string[]> => {
    const byName = new Map((await api.call('GET /v1/services')).map((view) => [view.name, view]));
    const stacks = new Set(failed.flatMap(({ name }) => byName.get(name)?.stack ?? []));
    const tasks = (
      await Promise.all([...stacks].map((stack) => api.call('GET /v1/tasks', { query: { of: `stack/${stack}` } })))
    ).flat();
    return [...new Set(unfinished.map((service) => printable(nextStepFor(service, byName.get(service.name), tasks))))];
  };
  try {
    return await withDeadline(systemClock, ANSWER_TIMEOUT_MS, ask, new Error());
  } catch {
    // Report the rollout's failure even if the manager has since stopped answering.
    return ['`berth ls` shows the current state.'];
  }
}

/** The next steps. A superseded service gets none, since its state is now the later change's doing. */
async function nextSteps(api: ManagerApi, unfinished: Unfinished[]): Promise<string[]> {
  const superseded = unfinished.flatMap(({ name, message }) => (message === SUPERSEDED ? name : []));
  if (superseded.length === 0) return ownNextSteps(api, unfinished);
  const rest = unfinished.filter(({ message }) => message !== SUPERSEDED);
  const steps = rest.length > 0 ? await ownNextSteps(api, rest) : [];
  return [
    printable(`A later change replaced this one for ${someNames(superseded)}; \`berth ps\` shows how that goes.`),
    ...steps.map((step) => (step === KEEPS_TRYING ? `The rest of the change ${STAYS}` : step)),
  ];
}

/** Lists each unfinished service with its reason and its failing task's last log lines, and then the next steps. */
export async function explainFailure(api: ManagerApi, headline: string, last: Snapshot): Promise<string> {
  const { progress, outage } = last;
  const unfinished = progress?.services.filter((service) => service.verdict !== 'converged') ?? [];
  const logged = outage === null ? unfinished.flatMap(({ failingTaskId }) => failingTaskId ?? []) : [];
  const fetched = new Set(logged.slice(0, MAX_LOGS_FETCHED));
  const parts = await Promise.all([
    ...unfinished.map(async ({ name, running, earlier, desired, message, failingTaskId }) => [
      printable(
        `  ${name} (${running}/${desired} ${earlier ? `updated, ${earlier} on the earlier release` : 'running'}): ${message ?? 'not finished'}`,
      ),
      ...(failingTaskId !== null && fetched.has(failingTaskId) ? await lastLogLines(api, failingTaskId) : []),
    ]),
    nextSteps(api, unfinished),
  ]);
  return [outage === null ? headline : `${headline}: ${printable(outage)}`, ...parts.flat()].join('\n');
}
