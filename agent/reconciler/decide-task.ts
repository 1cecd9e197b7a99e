import { type Assignment, MAX_REASON_LENGTH, type TaskReport } from '../../shared/model/task.ts';
import { type ContainerView, containerName, hasFixedMac, isAlive, networksOf } from '../docker/engine.ts';
import { imageKeyOf } from '../docker/image.ts';
import { judgeHealth } from './health.ts';
import { NEW_TASK, type TaskMemory } from './memory.ts';
import type { ObservedState } from './observed-state.ts';
import { afterExit, afterFencing, afterStart, afterUptime, DETACHED, exitOf, KILLED } from './restart.ts';
import { isOutlived, type Loan, loanOf } from './shared-namespaces.ts';
import { retryKey, type Step, subject, subjectOf } from './steps.ts';

const CUT_OFF = 'no manager has answered, and its service has on_disconnect: stop';
/** The kernel kills those who share a container's processes before the engine says that it has stopped. */
const DOUBT_MS = 3000;

/** A superseded container that has not stopped yet. */
export interface Leaver {
  name: string;
  /** Its name without the task's id. */
  slot: string;
  /** `8080/tcp`, `name NAME`, or `host` for whatever a container on the host's network may have bound. */
  exclusives: Set<string>;
}

export interface TaskDecision {
  memory: TaskMemory;
  /** Left out: nothing new is known, and the last report stands. */
  report?: TaskReport | undefined;
  step?: Step | undefined;
  /** A container that it shares with, and that the engine has to be asked about. */
  lookFor?: string | undefined;
  wakeAtMs?: number | undefined;
}

interface Situation {
  task: Assignment;
  name: string;
  container: ContainerView | undefined;
  loan: Loan | undefined;
  scene: ObservedState;
  leavers: Leaver[];
  nowMs: number;
}

interface Verdict extends Omit<TaskDecision, 'report'> {
  up?: boolean;
  isUnhealthy?: boolean;
  reason?: string | undefined;
}

/** What only one container of a node can have. */
export function exclusivesOf({ container: { networkMode, ports = [], settings } }: Assignment): string[] {
  const names = settings?.containerName ? [`name ${settings.containerName}`] : [];
  if (networkMode === 'host') return ['host', ...names];
  return [...ports.flatMap((port) => (port.published ? [`${port.published}/${port.protocol}`] : [])), ...names];
}

function slotOf({ service, slot }: Assignment): string {
  return `${service}.${slot}`;
}

/** For a container that runs, and that nothing but its own health or hooks would have stopped. */
function whileRunning(
  situation: Situation,
  container: ContainerView,
  before: TaskMemory,
  last: TaskMemory['up'],
): Verdict {
  const { task, name, nowMs } = situation;
  const { memory, failure, reason, wakeAtMs } = judgeHealth(task, container, before, nowMs);
  const isUnhealthy = container.health === 'unhealthy';
  const stopFor = (unhealthy: string): Verdict => ({
    memory: { ...memory, unhealthy },
    reason: unhealthy,
    isUnhealthy,
    step: { type: 'stop', name, container, forTask: task },
  });
  if (failure) return stopFor(failure);
  if (task.container.settings?.postStart) {
    const step: Step = { type: 'post-start', name, container, forTask: task };
    if (memory.hooked !== container.startedAt)
      return { memory, reason: 'running its post_start hooks', isUnhealthy, step };
    if (memory.hookFailure) return stopFor(memory.hookFailure);
  }
  if (reason) return { memory, reason, isUnhealthy, wakeAtMs };
  const { startedAt } = container;
  const up = last && last.startedAt === startedAt ? last : { sinceMs: nowMs, startedAt };
  return { ...afterUptime(task, { ...memory, ran: true, unhealthy: undefined, up }, up.sinceMs, nowMs), up: true };
}

function whileAlive(situation: Situation, container: ContainerView, before: TaskMemory): Verdict {
  const { task, name, loan, scene } = situation;
  // A stop that has begun is finished even if a manager is back, because the container may have had its signal.
  if (before.fencedOff || (task.fenced && scene.isCutOff))
    return { memory: afterFencing(before), reason: CUT_OFF, step: { type: 'stop', name, container } };
  const memory = { ...afterStart(before), up: undefined };
  const stop: Step = { type: 'stop', name, container, forTask: task };
  if (before.detached || (loan && !loan.isUnsettled && isOutlived(loan, container, before.joined)))
    return { memory: { ...memory, detached: true }, reason: DETACHED, step: stop };
  if (loan && !loan.isUnsettled) memory.joined = loan.runs;
  if (container.status === 'paused')
    return { memory, reason: 'its container was paused by something other than Berth' };
  return whileRunning(situation, container, memory, before.up);
}

function getImage(task: Assignment, memory: TaskMemory): Verdict {
  const name = imageKeyOf(task);
  const wanted = { name, forTask: task };
  if (memory.image === 'missing') return { memory, step: { type: 'pull', ...wanted }, reason: `pulling ${name}` };
  return { memory, step: { type: 'find-image', ...wanted } };
}

function bringUp({ task: assigned, name, container, loan, scene, leavers }: Situation, memory: TaskMemory): Verdict {
  const task = loan?.task ?? assigned;
  if (container?.status === 'removing') return { memory };
  if (container?.status === 'dead') return { memory, step: { type: 'remove', name, container } };
  if (!container && memory.image !== 'present') return getImage(task, memory);
  if (loan?.lack || loan?.isUnsettled) return { memory, reason: loan.lack };
  // The engine takes a MAC address only when it creates a container, so one that joined its network again would lose it.
  const isOutdated = loan?.isMismatched || (memory.rejoin && hasFixedMac(task));
  if (container && isOutdated) return { memory, step: { type: 'remove', name, container } };
  const network = networksOf(task).find(
    (wanted) => !scene.networks.has(wanted.name) || scene.busy.has(subject('network', wanted.name)),
  );
  if (network) return { memory, step: { type: 'ensure-network', name: network.name, network, stack: task.stack } };
  if (!container) return { memory: { ...memory, rejoin: false }, step: { type: 'create', name, task } };
  const slot = slotOf(task);
  const needed = exclusivesOf(task);
  const leaver = leavers.find((other) => other.slot === slot || needed.some((each) => other.exclusives.has(each)));
  if (leaver) return { memory, reason: `waiting for ${leaver.name} to stop` };
  // Otherwise an agent that was restarted would not know that it has to stop this container.
  if (task.fenced && !scene.onDisk.fenced.has(task.id)) return { memory, reason: "waiting for the agent's disk" };
  const rejoin = memory.rejoin ?? false;
  return {
    memory: { ...memory, live: true, joined: loan?.runs },
    step: { type: 'start', name, task, container, rejoin },
  };
}

/** Has no `restart` and no `outcome` while it can't yet be told whether the exit was the task's own doing. */
function judgeExit({ task, container, loan, nowMs }: Situation, before: TaskMemory): TaskMemory {
  const exit = exitOf(task, container, before);
  const isExplained = before.detached || before.fencedOff || before.interrupted || !exit.failed;
  if (!loan || before.joined === undefined || isExplained) return afterExit(task, before, exit, nowMs);
  const doubtedUntilMs = before.doubtedUntilMs ?? nowMs + DOUBT_MS;
  if (!loan.isUnsettled && isOutlived(loan, container, before.joined))
    return afterExit(task, { ...before, detached: true }, exit, nowMs);
  const isInDoubt = loan.isUnsettled || (loan.sharesProcesses && exit.exitCode === KILLED);
  return isInDoubt && nowMs < doubtedUntilMs ? { ...before, doubtedUntilMs } : afterExit(task, before, exit, nowMs);
}

/**
 * Whether a task that waits for its turn gets its container while the one before it stops. Not one that mounts, shares
 * or joins anything of the node's, since what it is to get may change until the manager lets it start.
 */
function isCreatedAhead({ task, container, scene, leavers }: Situation): boolean {
  const { mounts, files, networkMode, networks } = task.container;
  if (container || mounts?.length || files?.length || networkMode || networks?.length) return false;
  return leavers.some(({ slot }) => slot === slotOf(task)) && !loanOf(task, container, scene);
}

function whileDown(situation: Situation, before: TaskMemory): Verdict {
  const { task, name, container, scene, nowMs } = situation;
  const { refusal } = before;
  const hasRun = before.started || container?.status === 'exited' || container?.status === 'dead';
  let memory = before;
  if (refusal !== undefined && !hasRun) {
    memory = { ...before, outcome: { state: 'rejected', reason: refusal } };
  } else if (refusal !== undefined) {
    const tried = { ...afterStart(before), interrupted: false };
    memory = afterExit(task, tried, { failed: true, reason: refusal }, nowMs);
  } else if (hasRun && !before.restart) {
    memory = judgeExit(situation, before);
    if (memory.doubtedUntilMs !== undefined) return { memory, wakeAtMs: memory.doubtedUntilMs };
  }
  if (memory.outcome) return { memory };
  if (task.fenced && scene.isCutOff) return { memory, reason: CUT_OFF };
  if (memory.restart && nowMs < memory.restart.atMs) return { memory, wakeAtMs: memory.restart.atMs };
  if (task.desired === 'running') return bringUp(situation, memory);
  if (memory.image !== 'present') return getImage(task, memory);
  return isCreatedAhead(situation) ? { memory, step: { type: 'create', name, task } } : { memory };
}

function shutDown({ task, name, container }: Situation, memory: TaskMemory): Verdict {
  if (container && isAlive(container)) {
    const step: Step = { type: 'stop', name, container, forTask: task };
    return { memory: { ...memory, started: true }, reason: 'stopping', step };
  }
  const exitCode = container?.status === 'exited' ? container.exitCode : undefined;
  return { memory: { ...memory, outcome: memory.outcome ?? { state: 'shutdown', exitCode } } };
}

function judge(situation: Situation, memory: TaskMemory): Verdict | undefined {
  const { task, name, container, scene } = situation;
  if (scene.outage !== undefined) {
    if (task.desired === 'shutdown' && scene.listed && !container && !memory.started)
      return shutDown(situation, memory);
    return { memory: { ...memory, interrupted: memory.live, up: undefined }, reason: scene.outage };
  }
  if (!scene.listed) return undefined;
  if (scene.stale.has(name) || scene.busy.has(subject('container', name))) {
    const retry = scene.retries.get(retryKey({ type: 'inspect', name }));
    return retry && { memory, reason: retry.reason };
  }
  let verdict: Verdict;
  if (task.desired === 'shutdown') verdict = shutDown(situation, memory);
  else if (memory.outcome) verdict = { memory };
  else if (container && isAlive(container)) verdict = whileAlive(situation, container, memory);
  else verdict = whileDown(situation, memory);
  return { ...verdict, memory: { ...verdict.memory, refusal: undefined, interrupted: false } };
}

function reportOf(situation: Situation, { memory, up = false, isUnhealthy, reason, step }: Verdict): TaskReport {
  const { task, scene } = situation;
  // A manager takes a task with a container for one that may have run.
  const isAhead = task.desired === 'ready' && situation.container?.status === 'created';
  const container = isAhead ? undefined : situation.container;
  const { outcome, restart } = memory;
  const prepared = memory.image === 'present' || container !== undefined;
  const begun = memory.begun || memory.started || container !== undefined || (prepared && task.desired === 'running');
  const trouble = step && scene.retries.get(retryKey(step))?.reason;
  const why = outcome ? outcome.reason : (trouble ?? reason ?? (restart && `${restart.exit.reason}; restarting`));
  const hasPorts = !outcome && scene.outage === undefined && isAlive(container) && container?.ports.length;
  return {
    id: task.id,
    state: outcome?.state ?? (memory.ran ? 'running' : begun ? 'starting' : 'assigned'),
    prepared,
    started: memory.started || undefined,
    up,
    unhealthy: isUnhealthy || undefined,
    restarts: memory.restarts,
    crashes: memory.crashes,
    exitCode: outcome ? outcome.exitCode : restart?.exit.exitCode,
    reason: why?.slice(0, MAX_REASON_LENGTH),
    containerId: container?.id,
    ports: hasPorts ? container?.ports : undefined,
    anonymous: container?.anonymous?.map(({ target }) => target),
  };
}

export function decideTask(task: Assignment, scene: ObservedState, leavers: Leaver[], nowMs: number): TaskDecision {
  const name = containerName(task);
  const container = scene.containers.get(name);
  const loan = task.desired === 'running' ? loanOf(task, container, scene) : undefined;
  const situation = { task, name, container, loan, scene, leavers, nowMs };
  const memory = { ...(scene.memory.get(task.id) ?? NEW_TASK), fenced: task.fenced || undefined };
  const verdict = judge(situation, memory);
  if (!verdict) return { memory };
  const report = reportOf(situation, verdict);
  const { step, wakeAtMs } = verdict;
  const lookFor = verdict.memory.outcome ? undefined : loan?.unseen;
  const begun = report.state !== 'assigned';
  return { memory: { ...verdict.memory, begun, awaits: step && subjectOf(step) }, report, step, lookFor, wakeAtMs };
}
