// What is wrong in the cluster now, in the words of a notification. Each problem has one subject, such as a node, and
// takes the place of those that it causes.

import type { ClusterEvent } from '../../../shared/api/schemas.ts';
import { HELD_FOR_DATA } from '../../../shared/model/task.ts';
import type { DiskUsage } from '../../../shared/protocol/usage.ts';
import { formatBytes } from '../../../shared/util/quantity.ts';
import { someNames } from '../../../shared/util/text.ts';
import { newerImageOf } from '../images/outdated.ts';
import { nodeNameOf } from '../state/find.ts';
import type { Incident } from '../state/notifications.ts';
import {
  holdsRoom,
  isAnswering,
  isLost,
  isPerNode,
  isStuck,
  isWanted,
  remainingMs,
  stoppedReason,
} from '../state/queries.ts';
import type { Node, Service, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { groupBy } from '../state/table.ts';
import { causeIn } from '../state/tasks.ts';
import { Reasons, updateMessage } from '../views/reasons.ts';
import { desiredSlots } from '../views/slots.ts';

/** By then a lost node's tasks have been replaced, so that the message can say which still wait. */
const NODE_DOWN_MS = 8000;
const PENDING_MS = 120_000;
/** With the agent's back-off this is about ten seconds, in which a database that the service needs can come up. */
const CRASHES_IN_A_ROW = 5;
/** A slower loop: this many restarts within the time, and not all in the first moments. */
const SLOW_LOOP = { restarts: 3, withinMs: 600_000, overMs: 20_000 };
/** How long a service has to stay up to have recovered. After a slow loop it needs twice its longest run too. */
const STEADY_MS = 20_000;
/** Where a disk's problem begins, and where it ends. A large disk with room left has none. */
const DISK = { fullAt: 0.9, freeAt: 0.85, enoughBytes: 50 * 2 ** 30 };

export interface Problem extends Pick<Incident, 'kind' | 'subject' | 'version'> {
  title: string;
  /** The cause, and then what to type next. */
  lines: string[];
}

/** The latest reading of each disk, by a subject such as `/var/lib/docker on n1`. */
export type Disks = ReadonlyMap<string, Omit<DiskUsage, 'path'>>;

const next = (command: string): string => `Next: ${command}`;

function isUp(state: State, { status, nodeId }: Task): boolean {
  return status.state === 'complete' || (status.up === true && isAnswering(state, nodeId));
}

/** The services with a slot or with data on a node, by whether they run without it. */
function servicesOn(state: State, { id }: Node): { waiting: Service[]; running: Service[] } {
  const tasks = [...state.tasksByNode.of(id).values()].filter(holdsRoom);
  const names = new Set([
    ...tasks.map(({ spec }) => spec.service),
    ...[...state.pins.byNode.of(id).values()].map(({ service }) => service),
  ]);
  const services = [...names]
    .flatMap((name) => state.services.get(name) ?? [])
    .filter((each) => !isPerNode(each) && !each.job && !stoppedReason(each));
  const waits = (service: Service): boolean =>
    desiredSlots(state, service).some(
      ({ current, successor }) => !isUp(state, current) && !(successor && isUp(state, successor)),
    );
  return { waiting: services.filter(waits), running: services.filter((service) => !waits(service)) };
}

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

function restartProblem(
  { name }: Service,
  restarts: ClusterEvent[],
  nowMs: number,
): Pick<Problem, 'title' | 'lines'> | undefined {
  const timesOf = (events: ClusterEvent[]): number[] => events.map(({ time }) => Date.parse(time));
  const kills = restarts.filter(({ message }) => message.includes('killed: out of memory'));
  if (mayRecur(timesOf(kills), nowMs))
    return { title: `${name} ran out of memory`, lines: [`${kills.at(-1)?.message}.`, next(`berth stats ${name}`)] };
  const looping = [...groupBy(restarts, ({ task = '' }) => task).values()].find((events) => {
    const timesMs = timesOf(events);
    const isLoop = timesMs.length >= SLOW_LOOP.restarts && (timesMs.at(-1) ?? 0) - (timesMs[0] ?? 0) > SLOW_LOOP.overMs;
    return isLoop && mayRecur(timesMs, nowMs);
  });
  return (
    looping && {
      title: `${name} keeps crashing`,
      lines: [`${looping.at(-1)?.message}.`, next(`berth logs --tail 50 ${name}`)],
    }
  );
}

function taskProblem(
  reasons: Reasons,
  state: State,
  task: Task,
  nowMs: number,
): Pick<Problem, 'title' | 'lines'> | undefined {
  const {
    status,
    unplacedAtMs,
    createdAtMs,
    spec: { service },
  } = task;
  const problem = (what: string, command: string): Pick<Problem, 'title' | 'lines'> => {
    const where = task.nodeId ? `On ${nodeNameOf(state, task.nodeId)}: ` : '';
    return {
      title: `${service} ${what}`,
      lines: [where + (causeIn(reasons.of(task)) ?? 'it has exited'), next(command)],
    };
  };
  if ((status.crashes ?? 0) >= CRASHES_IN_A_ROW) return problem('keeps crashing', `berth logs --tail 50 ${service}`);
  if (status.state === 'failed') return problem('has failed', `berth logs --tail 50 ${service}`);
  if (isStuck(task)) return problem("can't start", `berth why ${service}`);
  const sinceMs = status.reason?.startsWith(HELD_FOR_DATA) ? createdAtMs : unplacedAtMs;
  if (sinceMs !== undefined && remainingMs(sinceMs, PENDING_MS, nowMs) === 0)
    return problem('is pending', `berth why ${service}`);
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
    const lines = [`${updateMessage(service)}.`.replace(/^t/, 'T'), next(command)];
    problems.push({
      kind: 'update',
      subject,
      version: update.failure.taskId,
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
  let found = job
    ? undefined
    : restartProblem(
        service,
        restarts.filter(({ task = '' }) => ids.has(task)),
        nowMs,
      );
  for (const task of tasks)
    if (!task.status.up && (!job || !task.status.started)) found ??= taskProblem(reasons, state, task, nowMs);
  return found ? [...problems, { kind: 'service', subject, ...found }] : problems;
}

/** Newer images are told of once the daily check has ended, and so has applied `auto_update`. */
function imageProblem(state: State, service: Service): Problem[] {
  const newer = newerImageOf(state, service);
  if (!newer) return [];
  const { image, tagMoved, newerTags, latestDigest, checkedAt } = newer;
  const lastCheckMs = state.notifications.tables.lastRun.get('update-check')?.atMs ?? 0;
  if (Date.parse(checkedAt) > lastCheckMs) return [];
  const lines = [
    ...(tagMoved ? [`${image} stands for a newer image.`] : []),
    ...(newerTags.length > 0 ? [`Newer than ${image}: ${newerTags.join(', ')}.`] : []),
    next(tagMoved ? `berth update ${service.name}` : 'change the tag in the Compose file, and deploy'),
  ];
  const version = [tagMoved && latestDigest, ...newerTags].join();
  return [{ kind: 'image', subject: service.name, version, title: `${service.name} has a newer image`, lines }];
}

function isFull({ usedBytes, freeBytes }: Omit<DiskUsage, 'path'>, share: number): boolean {
  return usedBytes >= share * (usedBytes + freeBytes) && freeBytes < DISK.enoughBytes;
}

export function findProblems(state: State, disks: Disks, nowMs: number): Problem[] {
  const nodes = [...state.nodes.values()];
  const [reasons, restarts] = [new Reasons(state), recentRestarts(state, nowMs)];
  // While a stack waits for a node, whatever else goes wrong in it most likely follows from that.
  const away = nodes.filter(({ id }) => !isAnswering(state, id));
  const stranded = new Set(away.flatMap((node) => servicesOn(state, node).waiting.map(({ stack }) => stack)));
  const services = [...state.services.values()].filter((service) => !stoppedReason(service));
  const backupError = state.notifications.tables.lastRun.get('backup')?.error;
  return [
    ...nodes.flatMap((node) => nodeProblem(state, node, nowMs)),
    ...services.flatMap((each) =>
      stranded.has(each.stack) ? [] : serviceProblems(reasons, state, each, restarts.get(each.name) ?? [], nowMs),
    ),
    ...services.flatMap((service) => imageProblem(state, service)),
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
            lines: [backupError, next('berth backup FILE')],
          },
        ]
      : []),
  ];
}

/**
 * For an incident whose problem is no longer found: the title of its recovery, `UNTOLD` if it ends with no message,
 * or undefined while its subject is not well yet.
 */
export function recoveryOf(state: State, { kind, subject }: Incident, disks: Disks, nowMs: number): string | undefined {
  if (kind === 'backup') return 'Backups work again';
  if (kind === 'disk') {
    const disk = disks.get(subject);
    return disk && !isFull(disk, DISK.freeAt) ? `The disk of ${subject} has room again` : undefined;
  }
  if (kind === 'node') {
    const node = state.nodesByName.get(subject);
    if (!node) return `${subject} was removed`;
    return isAnswering(state, node.id) && state.presenceOf(node.id) === 'heard' ? `${subject} is back` : undefined;
  }
  const service = state.services.get(subject);
  if (kind === 'image') return service && newerImageOf(state, service) ? undefined : UNTOLD;
  if (!service || stoppedReason(service)) return `${subject} was ${service ? 'stopped' : 'removed'}`;
  if (kind === 'job')
    return service.job?.last?.result === 'complete' || !service.job ? `The job ${subject} has completed` : undefined;
  const isSteady = (task: Task): boolean => isUp(state, task) && remainingMs(task.upAtMs ?? 0, STEADY_MS, nowMs) === 0;
  const isWell =
    !service.updating &&
    !(kind === 'update' && service.update?.failure) &&
    state.tasksOf(subject).filter(isWanted).every(isSteady);
  return isWell ? (kind === 'update' ? `${subject} has been updated` : `${subject} is running again`) : undefined;
}

export const UNTOLD = '';
