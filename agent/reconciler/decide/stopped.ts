// The cases for a task that has no live container: first count any exit, and then work towards a start.
import type { Assignment } from '../../../shared/model/task.ts';
import { hasFixedMac, networksOf } from '../../docker/engine.ts';
import { imageKeyOf } from '../../docker/image.ts';
import { subject } from '../steps.ts';
import type { TaskRecord } from '../task-record.ts';
import { afterExit, afterStart, exitOf, KILLED } from './restart.ts';
import { hasLostNamespace, sharedNamespacesOf } from './shared-namespaces.ts';
import { type Case, CUT_OFF, exclusiveResourcesOf, firstCase, type TaskContext, type Verdict } from './task-context.ts';

/**
 * How long an exit may wait for an explanation. When a container stops, the kernel kills the containers that share its
 * processes before the engine reports that stop.
 */
const EXPLAIN_EXIT_MS = 3000;

function slotOf({ service, slot }: Assignment): string {
  return `${service}.${slot}`;
}

const waitForRemoval: Case = ({ container }, record) => (container?.status === 'removing' ? { record } : undefined);

const removeDeadContainer: Case = ({ name, container }, record) =>
  container?.status === 'dead' ? { record, step: { type: 'remove', name, container } } : undefined;

const getImage: Case = ({ task }, record) => {
  if (record.image === 'present') return undefined;
  const name = imageKeyOf(task);
  if (record.image !== 'missing') return { record, step: { type: 'find-image', name, forTask: task } };
  return { record, step: { type: 'pull', name, forTask: task }, reason: `pulling ${name}` };
};

const getImageToCreate: Case = (context, record) => (context.container ? undefined : getImage(context, record));

const waitForProviders: Case = ({ shared }, record) =>
  shared?.waitReason || shared?.isUnsettled ? { record, reason: shared.waitReason } : undefined;

const removeOutdatedContainer: Case = ({ task, name, container, shared }, record) => {
  // The engine takes a MAC address only at creation, so a container that rejoined its network would lose the address.
  const isOutdated = shared?.isMismatched || (record.rejoin && hasFixedMac(task));
  return container && isOutdated ? { record, step: { type: 'remove', name, container } } : undefined;
};

const ensureNetworks: Case = ({ task, observed }, record) => {
  const network = networksOf(task).find(
    ({ name }) => !observed.networks.has(name) || observed.busy.has(subject('network', name)),
  );
  return network && { record, step: { type: 'ensure-network', name: network.name, network, stack: task.stack } };
};

const createContainer: Case = ({ task, name, container }, record) =>
  container ? undefined : { record: { ...record, rejoin: false }, step: { type: 'create', name, task } };

const waitForPredecessor: Case = ({ task, stopping }, record) => {
  const slot = slotOf(task);
  const needed = exclusiveResourcesOf(task);
  const blocker = stopping.find((other) => other.slot === slot || needed.some((each) => other.exclusives.has(each)));
  return blocker && { record, reason: `waiting for ${blocker.name} to stop` };
};

/** Until tasks.json says that the task is fenced, a restarted agent would not know to stop the container. */
const waitUntilSavedAsFenced: Case = ({ task, observed }, record) =>
  task.fenced && !observed.onDisk.fenced.has(task.id) ? { record, reason: "waiting for the agent's disk" } : undefined;

const startContainer: Case = ({ task, name, container, shared }, record) =>
  container && {
    record: { ...record, live: true, startedIn: shared?.generation },
    step: { type: 'start', name, task, container, rejoin: record.rejoin ?? false },
  };

/**
 * Creates a successor's container while its predecessor stops, to shorten the gap between them. A task that mounts,
 * shares or joins anything on the node is left out, because those settings may change until the manager lets it start.
 */
const createAhead: Case = ({ task, name, container, observed, stopping }, record) => {
  const { mounts, files, networkMode, networks } = task.container;
  if (container || mounts?.length || files?.length || networkMode || networks?.length) return undefined;
  if (!stopping.some(({ slot }) => slot === slotOf(task)) || sharedNamespacesOf(task, container, observed))
    return undefined;
  return { record, step: { type: 'create', name, task } };
};

const stayEnded: Case = (_context, record) => record.outcome && { record };

const waitForManager: Case = ({ task, observed }, record) =>
  task.fenced && observed.isCutOff ? { record, reason: CUT_OFF } : undefined;

const waitForBackOff: Case = ({ nowMs }, record) =>
  record.restart && nowMs < record.restart.atMs ? { record, wakeAtMs: record.restart.atMs } : undefined;

const REASONS_TO_STAY_STOPPED = [stayEnded, waitForManager, waitForBackOff];

/** For a task that should run. The first case that applies gives the next step. */
const TO_START = [
  ...REASONS_TO_STAY_STOPPED,
  waitForRemoval,
  removeDeadContainer,
  getImageToCreate,
  waitForProviders,
  removeOutdatedContainer,
  ensureNetworks,
  createContainer,
  waitForPredecessor,
  waitUntilSavedAsFenced,
  startContainer,
];

/** For a successor, which should be ready but not started. */
const TO_PREPARE = [...REASONS_TO_STAY_STOPPED, getImage, createAhead];

/** Applies the restart policy, or sets `exitPendingUntilMs` while a provider's stop may yet explain the exit. */
function countExit({ task, container, shared, nowMs }: TaskContext, before: TaskRecord): TaskRecord {
  const exit = exitOf(task, container, before);
  const isExplained = before.detached || before.fencedOff || before.interrupted || !exit.failed;
  if (!shared || before.startedIn === undefined || isExplained) return afterExit(task, before, exit, nowMs);
  if (!shared.isUnsettled && hasLostNamespace(shared, container, before.startedIn))
    return afterExit(task, { ...before, detached: true }, exit, nowMs);
  const exitPendingUntilMs = before.exitPendingUntilMs ?? nowMs + EXPLAIN_EXIT_MS;
  const mayBeExplained = shared.isUnsettled || (shared.sharesProcesses && exit.exitCode === KILLED);
  if (mayBeExplained && nowMs < exitPendingUntilMs) return { ...before, exitPendingUntilMs };
  return afterExit(task, before, exit, nowMs);
}

/** A refusal rejects a task that has never run. For a task that has, it counts as a failed restart. */
function countRefusal({ task, nowMs }: TaskContext, before: TaskRecord, reason: string, hasRun: boolean): TaskRecord {
  if (!hasRun) return { ...before, outcome: { state: 'rejected', reason } };
  return afterExit(task, { ...afterStart(before), interrupted: false }, { failed: true, reason }, nowMs);
}

export function whileStopped(context: TaskContext, before: TaskRecord): Verdict {
  const { task, container, shared } = context;
  const hasRun = before.started || container?.status === 'exited' || container?.status === 'dead';
  let record = before;
  if (before.refusal !== undefined) {
    record = countRefusal(context, before, before.refusal, hasRun);
  } else if (hasRun && !before.restart) {
    record = countExit(context, before);
    if (record.exitPendingUntilMs !== undefined) return { record, wakeAtMs: record.exitPendingUntilMs };
  }
  const cases = task.desired === 'running' ? TO_START : TO_PREPARE;
  return firstCase(cases, shared ? { ...context, task: shared.task } : context, record) ?? { record };
}
