// What is wrong in the cluster now, in the words of a notification. Each problem has one subject, such as a node, and
// takes the place of those that it causes.

import type { ClusterEvent } from '../../../shared/api/schemas.ts';
import { parseReference } from '../../../shared/model/image-reference.ts';
import { HELD_FOR_DATA } from '../../../shared/model/storage.ts';
import type { Finding } from '../../../shared/protocol/doctor.ts';
import type { DiskUsage } from '../../../shared/protocol/usage.ts';
import { formatBytes } from '../../../shared/util/quantity.ts';
import { someNames } from '../../../shared/util/text.ts';
import { newerImageOf } from '../images/outdated.ts';
import { nodeNameOf } from '../state/find.ts';
import { isLost, isStuck, isWanted, remainingMs, stoppedReason } from '../state/queries.ts';
import type { Node, Service, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { groupBy } from '../state/table.ts';
import { causeIn } from '../state/tasks.ts';
import { Reasons, updateMessage } from '../views/reasons.ts';
import { AFTER_STOPPED_UPGRADE } from '../views/upgrade.ts';
import { copyProblems } from './copies.ts';
import { explainedByNodes, servicesOn } from './fallout.ts';
import { next, type Problem, sentence } from './wording.ts';

/** By then a lost node's tasks have been replaced, so that the message can say which still wait. */
const NODE_DOWN_MS = 8000;
/** How an agent's reason for such an exit begins. */
const OUT_OF_MEMORY = 'killed: out of memory';
const PENDING_MS = 120_000;
/** With the agent's back-off this is about ten seconds, in which a database that the service needs can come up. */
const CRASHES_IN_A_ROW = 5;
/** A slower loop: this many restarts within the time, and not all in the first moments. */
const SLOW_LOOP = { restarts: 3, withinMs: 600_000, overMs: 20_000 };
/** How long a service has to stay up to have recovered. After a slow loop it needs twice its longest run too. */
export const STEADY_MS = 20_000;
/** Where a disk's problem begins, and where it ends. A large disk with room left has none. */
export const DISK = { fullAt: 0.9, freeAt: 0.85, enoughBytes: 50 * 2 ** 30 };

/** The latest reading of each disk, by a subject such as `/var/lib/docker on n1`. */
export type Disks = ReadonlyMap<string, Omit<DiskUsage, 'path'>>;

type Message = Pick<Problem, 'title' | 'lines' | 'facts' | 'isOwn'>;

/** A service that has been pending is told of again when it begins to fail too. */
const FAILING = ['failing'];

/** A drained node is down for maintenance, which its owner knows. */
function nodeProblem(state: State, node: Node, nowMs: number): Problem[] {
  const { name, status, downAtMs, availability, fingerprint } = node;
  const isDown = status === 'down' && downAtMs !== undefined && remainingMs(downAtMs, NODE_DOWN_MS, nowMs) === 0;
  if (availability === 'drain' || !(isDown || (status === 'ready' && isLost(node, nowMs)))) return [];
  const { waiting, running } = servicesOn(state, node);
  const listed = (heading: string, services: Service[]): string[] =>
    services.length > 0 ? [`${heading}: ${someNames(services.map((service) => service.name))}.`] : [];
  const lines = [
    isDown
      ? 'Its agent is not answering.'
      : `Its agent can't reach Docker: ${fingerprint.engine?.error ?? 'no answer'}`,
    ...listed('Not running yet', waiting),
    ...listed('Running elsewhere', running),
    next(isDown ? `check the machine, and run "berth ls"` : 'berth doctor'),
  ];
  return [{ kind: 'node', subject: name, title: isDown ? `${name} is down` : `Docker is down on ${name}`, lines }];
}

/** The recent restarts of tasks that are still wanted, by service, oldest first. */
function recentRestarts(state: State, nowMs: number): Map<string, ClusterEvent[]> {
  const restarts = [...state.events.values()].filter(({ type, time, task: id }) => {
    const task = type === 'task.restarted' && state.tasks.get(id);
    return task && isWanted(task) && remainingMs(Date.parse(time), SLOW_LOOP.withinMs, nowMs) > 0;
  });
  return groupBy(restarts, ({ service = '' }) => service);
}

/** Whether the last of these times is so recent that, at their pace, another may well follow. */
function mayRecur(timesMs: number[], nowMs: number): boolean {
  const gapsMs = timesMs.slice(1).map((timeMs, at) => timeMs - (timesMs[at] ?? 0));
  return (
    timesMs.length > 0 && remainingMs(timesMs.at(-1) ?? 0, Math.max(STEADY_MS, 2 * Math.max(0, ...gapsMs)), nowMs) > 0
  );
}

function restartProblem({ name }: Service, restarts: ClusterEvent[], nowMs: number): Message | undefined {
  const timesOf = (events: ClusterEvent[]): number[] => events.map(({ time }) => Date.parse(time));
  const kills = restarts.filter(({ message }) => message.includes(OUT_OF_MEMORY));
  if (mayRecur(timesOf(kills), nowMs))
    return {
      title: `${name} ran out of memory`,
      isOwn: true,
      facts: FAILING,
      lines: [`${kills.at(-1)?.message}.`, next(`berth stats ${name}`)],
    };
  const looping = [...groupBy(restarts, ({ task = '' }) => task).values()].find((events) => {
    const timesMs = timesOf(events);
    const isLoop = timesMs.length >= SLOW_LOOP.restarts && (timesMs.at(-1) ?? 0) - (timesMs[0] ?? 0) > SLOW_LOOP.overMs;
    return isLoop && mayRecur(timesMs, nowMs);
  });
  return (
    looping && {
      title: `${name} keeps crashing`,
      facts: FAILING,
      lines: [`${looping.at(-1)?.message}.`, next(`berth logs --tail 50 ${name}`)],
    }
  );
}

function taskProblem(reasons: Reasons, state: State, task: Task, nowMs: number): Message | undefined {
  const {
    status,
    unplacedAtMs,
    createdAtMs,
    spec: { service },
  } = task;
  const problem = (what: string, command: string): Message => {
    const where = task.nodeId ? `on ${nodeNameOf(state, task.nodeId)}: ` : '';
    return {
      title: `${service} ${what}`,
      facts: FAILING,
      lines: [sentence(where + (causeIn(reasons.of(task)) ?? 'it has exited')), next(command)],
    };
  };
  if (status.reason?.startsWith(OUT_OF_MEMORY))
    return { ...problem('ran out of memory', `berth stats ${service}`), isOwn: true };
  if ((status.crashes ?? 0) >= CRASHES_IN_A_ROW) return problem('keeps crashing', `berth logs --tail 50 ${service}`);
  if (status.state === 'failed') return problem('has failed', `berth logs --tail 50 ${service}`);
  if (isStuck(task)) return problem("can't start", `berth why ${service}`);
  const sinceMs = status.reason?.startsWith(HELD_FOR_DATA) ? createdAtMs : unplacedAtMs;
  if (sinceMs !== undefined && remainingMs(sinceMs, PENDING_MS, nowMs) === 0)
    return { ...problem('is pending', `berth why ${service}`), facts: [] };
  return undefined;
}

/** The first case that applies is the service's one problem. A failed update hides only the tasks that it made. */
function serviceProblems(
  reasons: Reasons,
  state: State,
  service: Service,
  restarts: ClusterEvent[],
  nowMs: number,
): Problem[] {
  const { name: subject, stack, update, job, spec } = service;
  const problems: Problem[] = [];
  if (update?.failure) {
    const command =
      update.state === 'paused'
        ? `fix the file and deploy again, or run "berth rollback ${subject}"`
        : `berth history ${stack}`;
    const lines = [sentence(updateMessage(service) ?? ''), next(command)];
    problems.push({
      kind: 'update',
      subject,
      facts: [update.failure.taskId],
      title: `The update of ${subject} failed`,
      lines,
    });
  }
  const tasks = state
    .tasksOf(subject)
    .filter((task) => isWanted(task) && !(update?.state === 'paused' && task.spec === spec));
  if (job?.last?.result === 'failed') {
    const cause =
      state.tasksOf(subject).findLast(({ status }) => status.state === 'failed')?.status.reason ?? 'its task never ran';
    return [
      {
        kind: 'job',
        subject,
        title: `The job ${subject} failed`,
        lines: [`Its last run ended: ${cause}.`, next(`berth logs --tail 50 ${subject}`)],
      },
    ];
  }
  if (update?.state === 'running') return problems;
  const ids = new Set(tasks.map(({ id }) => id));
  const own = restarts.filter(({ task = '' }) => ids.has(task));
  let found = job ? undefined : restartProblem(service, own, nowMs);
  for (const task of tasks) {
    if (found?.facts === FAILING) break;
    if (task.status.up || (job && task.status.started)) continue;
    found = taskProblem(reasons, state, task, nowMs) ?? found;
  }
  return found ? [...problems, { kind: 'service', subject, ...found }] : problems;
}

/** Newer images are told of once the daily check has ended, and so has applied `auto_update`. */
function imageProblem(state: State, service: Service): Problem[] {
  const newer = newerImageOf(state, service);
  if (!newer) return [];
  const { image, latestDigest, checkedAt, triedTags } = newer;
  // What `auto_update` has tried and gone back from has been told of as a failed update, and must not be recommended.
  const tagMoved = newer.tagMoved && !triedTags.includes(parseReference(image).version);
  const newerTags = newer.newerTags.filter((tag) => !triedTags.includes(tag));
  const lastCheckMs = state.notifications.tables.lastRun.get('update-check')?.atMs ?? 0;
  if (Date.parse(checkedAt) > lastCheckMs || (!tagMoved && newerTags.length === 0)) return [];
  const lines = [
    ...(tagMoved ? [`The tag ${image} has moved to another image.`] : []),
    ...(newerTags.length > 0 ? [`Newer than ${image}: ${newerTags.join(', ')}.`] : []),
    next(tagMoved ? `berth update ${service.name}` : 'change the tag in the Compose file, and deploy'),
  ];
  const facts = tagMoved && latestDigest ? [latestDigest, ...newerTags] : newerTags;
  return [{ kind: 'image', subject: service.name, facts, title: `${service.name} has a newer image`, lines }];
}

/** A node that catches up on an upgrade does so when nobody is watching. */
function upgradeProblem({ cluster: { upgrade } }: State): Problem[] {
  if (upgrade?.failure === undefined) return [];
  const lines = [sentence(upgrade.failure), next(AFTER_STOPPED_UPGRADE)];
  return [{ kind: 'upgrade', subject: 'upgrade', title: `The upgrade to ${upgrade.version} has stopped`, lines }];
}

export function isFull({ usedBytes, freeBytes }: Omit<DiskUsage, 'path'>, share: number): boolean {
  return usedBytes >= share * (usedBytes + freeBytes) && freeBytes < DISK.enoughBytes;
}

/** `findings` are the doctor's checks of the store. */
export function storeProblems(findings: Finding[]): Problem[] {
  return findings.flatMap(({ name, problem, remedy = 'berth doctor' }): Problem[] =>
    problem
      ? [{ kind: 'store', subject: name, title: `The ${name} needs attention`, lines: [`${problem}.`, next(remedy)] }]
      : [],
  );
}

export function findProblems(state: State, disks: Disks, nowMs: number): Problem[] {
  const nodes = [...state.nodes.values()];
  const [reasons, restarts] = [new Reasons(state), recentRestarts(state, nowMs)];
  const explained = explainedByNodes(state, nowMs);
  const services = [...state.services.values()].filter((service) => !stoppedReason(service));
  const backupError = state.notifications.tables.lastRun.get('backup')?.error;
  return [
    ...nodes.flatMap((node) => nodeProblem(state, node, nowMs)),
    ...services.flatMap((each) =>
      serviceProblems(reasons, state, each, restarts.get(each.name) ?? [], nowMs).filter(
        ({ isOwn }) => isOwn || !explained.has(each.name),
      ),
    ),
    ...services.flatMap((service) => imageProblem(state, service)),
    ...copyProblems(state, nowMs),
    ...upgradeProblem(state),
    ...[...disks].flatMap(([subject, disk]): Problem[] => {
      const lines = [
        `${formatBytes(disk.freeBytes)} of ${formatBytes(disk.usedBytes + disk.freeBytes)} are left.`,
        next('free some space; "berth volume ls --all" shows the volumes that nothing uses'),
      ];
      return isFull(disk, DISK.fullAt)
        ? [{ kind: 'disk', subject, title: `The disk of ${subject} is nearly full`, lines }]
        : [];
    }),
    ...(backupError
      ? [
          {
            kind: 'backup' as const,
            subject: 'backup',
            title: 'The backup failed',
            lines: [sentence(backupError), next('berth backup FILE')],
          },
        ]
      : []),
  ];
}
