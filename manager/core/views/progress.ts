import { SUPERSEDED } from '../../../shared/api/phrases.ts';
import type { Progress, Verdict } from '../../../shared/api/schemas.ts';
import { HELD_FOR_DATA } from '../../../shared/model/storage.ts';
import { plural } from '../../../shared/util/quantity.ts';
import { networkWarnings } from '../network/warnings.ts';
import { describeWait, unmetDependencies } from '../orchestrator/dependencies.ts';
import { modeOf } from '../orchestrator/modes.ts';
import { findNode, findService } from '../state/find.ts';
import {
  holdsRoom,
  isLost,
  isPerNode,
  isRoomComing,
  isStopping,
  isStuck,
  isWanted,
  occupantsOf,
  remainingMs,
  someOf,
  stoppedReason,
} from '../state/queries.ts';
import type { Service, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { stuckReason } from '../state/stuck.ts';
import { dataLeftBy } from '../storage/losses.ts';
import { awaitedMarks } from '../storage/marks.ts';
import { providersOf } from '../storage/sharing.ts';
import { lostWriter } from '../storage/writers.ts';
import { projectWarnings } from './projects.ts';
import { isServing, NO_MATCHING_NODE, Reasons, updateMessage, updateWarnings } from './reasons.ts';
import { inBatches, type Paced } from './services.ts';
import { desiredSlots, type FilledSlot, matchesNoNode } from './slots.ts';

// Whether a change has converged, for the commands that wait. This only reads, so a verdict of `failed` stops nothing.

/** A bad command often starts and exits at once, so a task has to stay up this long to count. */
const SETTLE_MS = 1500;
/** Nodes that were started a moment before the deploy get this long to turn up. */
const UNPLACED_PATIENCE_MS = 3000;
/** Long enough for a node to store the marks of a service's volumes. */
const MARK_PATIENCE_MS = 10_000;
/** With the agent's back-off this is about ten seconds, in which a database that the service needs can come up. */
const CRASHES_TO_FAIL = 6;

/** The verdict on one task. `queued` means that the task waits for its turn, so it is not what delays the service. */
interface Finding {
  verdict: Verdict | 'queued';
  task: Task;
}

/** What a service's tasks need of another service before they can start. */
interface Wait {
  message: string;
  isHopeless: boolean;
}

type Row = Progress['services'][number];

function overall(verdicts: Finding['verdict'][]): Verdict {
  if (verdicts.includes('working')) return 'working';
  if (verdicts.includes('failed')) return 'failed';
  return verdicts.includes('queued') ? 'working' : 'converged';
}

/** Whether a task has its image, and waits only for the manager to let it start. */
function isHeldBack({ desired, status }: Task): boolean {
  return desired === 'ready' && status.prepared === true;
}

/**
 * Whether the service `provider` has the namespace or volumes that a task shares with it. As on the agent, replicas
 * pair by number where they can, and an exited container still has its volumes. A task that is on its way to the
 * provider's node counts too.
 */
function hasProvider(state: State, task: Task, provider: string, what: string): boolean {
  const partners = state.slotTasks(provider, task.slot).filter(isWanted);
  return (partners.length > 0 ? partners : state.tasksOf(provider)).some(({ status }) =>
    what === 'volumes' ? status.started || status.up : status.up,
  );
}

/** Whether a service should have tasks and has none yet, as when a large deploy's later chunks are still to be made. */
function awaitsFirstTasks(state: State, service: Service, slots: FilledSlot[]): boolean {
  if (service.mode === 'replicated') return service.replicas > 0 && slots.length === 0;
  if (service.mode !== 'global' || state.slotsByService.of(service.name).size > 0) return false;
  const intentOf = modeOf(service).intents(state, service);
  return someOf(state.nodes.keys(), (nodeId) => intentOf(nodeId, nodeId) === 'fill');
}

/** Works out the progress of services, from one read of the state. */
class Assessment {
  private readonly state: State;
  private readonly nowMs: number;
  private readonly reasons: Reasons;
  private readonly roomIsComing: boolean;
  private readonly rows = new Map<Service, Row>();
  private readonly warnings: Set<string>;

  /** Warnings that turn up are added to `warnings`. */
  constructor(state: State, nowMs: number, warnings: Set<string>) {
    this.warnings = warnings;
    this.state = state;
    this.nowMs = nowMs;
    this.reasons = new Reasons(state);
    this.roomIsComing = isRoomComing(state);
  }

  /**
   * A service's progress. A service that waits for another has failed if that one has failed, or has settled without
   * meeting the condition.
   */
  service(service: Service): Row {
    let row = this.rows.get(service);
    if (row) return row;
    row = this.ownRow(service);
    // Cache the row now, so that services which wait for each other don't recurse for ever.
    this.rows.set(service, row);
    const waits = row.verdict === 'converged' ? [] : [...this.dependencyWaits(service), ...this.sharingWaits(service)];
    const hopeless = waits.find(({ isHopeless }) => isHopeless);
    if (hopeless) {
      const message = `${hopeless.message}, which it won't as things stand`;
      row = { ...row, verdict: 'failed', message, failingTaskId: null };
    } else if (row.verdict === 'working') row = { ...row, message: waits.at(-1)?.message ?? row.message };
    this.rows.set(service, row);
    return row;
  }

  private dependencyWaits(service: Service): Wait[] {
    if (!this.state.tasksOf(service.name).some(isHeldBack)) return [];
    return unmetDependencies(this.state, service, this.nowMs).map((awaited) => {
      const { verdict } = this.service(awaited.service);
      const hasSettled = verdict === 'converged' && awaited.dependency.condition !== 'completed';
      return { message: describeWait(awaited), isHopeless: verdict === 'failed' || hasSettled };
    });
  }

  /** The waits for shared namespaces and volumes that can't end. The task's agent reports the other waits itself. */
  private sharingWaits(service: Service): Wait[] {
    const providers = providersOf(service.spec);
    const tasks = providers.length > 0 ? this.state.tasksOf(service.name) : [];
    const waiting = tasks.filter((task) => task.desired === 'running' && holdsRoom(task) && !task.status.up);
    return providers.flatMap(([name, what]): Wait[] => {
      const provider = this.state.services.get(name);
      if (waiting.every((task) => hasProvider(this.state, task, name, what))) return [];
      if (provider && this.service(provider).verdict === 'working') return [];
      return [{ message: `it shares the ${what} of ${name}, and is waiting for that to run`, isHopeless: true }];
    });
  }

  /** A service's progress, apart from what it waits for from other services. */
  private ownRow(service: Service): Row {
    const { state } = this;
    const { name, job, update, schedule } = service;
    const slots = desiredSlots(state, service);
    const stuck = stuckReason(state, name);
    if (stuck) {
      const serving = slots.filter(({ current }) => isServing(state, current));
      return { ...this.row(name, [], slots.length, serving.length), verdict: 'failed', message: stuck };
    }
    const stopped = stoppedReason(service);
    if (stopped) return this.stoppedRow(service, stopped);
    if (slots.length === 0 && matchesNoNode(state, service, slots)) this.warnings.add(`${name}: ${NO_MATCHING_NODE}`);
    for (const warning of updateWarnings(service)) this.warnings.add(warning);
    for (const task of slots.flatMap(({ current, successor }) => this.predecessorOf(successor ?? current))) {
      const loss = dataLeftBy(state, task);
      if (loss) this.warnings.add(`${name} leaves ${loss}`);
    }
    // A scheduled job has converged whatever its runs do, unless `berth restart` asked for this run.
    const awaited = schedule && job?.run !== job?.awaitedRun ? [] : this.withoutExcused(service, slots);
    const findings = [...awaited.map((slot) => this.slot(service, slot)), ...this.stopping(this.state.tasksOf(name))];
    const running = slots.filter(
      ({ current }) =>
        current.status.state === 'complete' || (current.spec === service.spec && isServing(state, current)),
    );
    const row = this.row(name, findings, slots.length, running.length);

    if (awaitsFirstTasks(state, service, slots)) row.verdict = 'working';
    if (update?.state === 'running' || (job?.isQueued && (!schedule || job.awaitedRun === job.run + 1)))
      row.verdict = 'working';
    const earlier = slots.filter(({ current }) => current.spec !== service.spec && isServing(state, current)).length;
    if (earlier > 0) row.earlier = earlier;
    const message = updateMessage(service);
    if (message === undefined) return row;
    const failingTaskId = state.tasks.get(update?.failure?.taskId)?.status.containerId
      ? (update?.failure?.taskId ?? null)
      : null;
    return { ...row, verdict: update?.state === 'running' ? 'working' : 'failed', message, failingTaskId };
  }

  private stoppedRow({ name }: Service, reason: string): Row {
    const tasks = this.state.tasksOf(name);
    const row = { ...this.row(name, this.stopping(tasks), 0, 0), stopped: true };
    if (tasks.some((task) => isWanted(task) && holdsRoom(task)))
      return { ...row, verdict: 'working', message: 'waiting for the services that depend on it to stop' };
    return row.verdict === 'converged' ? { ...row, message: reason } : row;
  }

  /** The task that `task` replaces, until `task` has settled. */
  private predecessorOf(task: Task): Task[] {
    const isDone = task.upAtMs !== undefined && remainingMs(task.upAtMs, SETTLE_MS, this.nowMs) === 0;
    const before = isDone ? undefined : this.state.tasks.get(task.replaces);
    return before ? [before] : [];
  }

  removedService(name: string): Row {
    return this.row(name, this.stopping(this.state.tasksOf(name)), 0, 0);
  }

  /**
   * A service's progress in a drain, which is over when its tasks have left the node and are up elsewhere or have
   * nowhere to go.
   */
  drained(name: string, tasksOnNode: Task[]): Row {
    const service = this.state.services.get(name);
    const findings = this.stopping(tasksOnNode);
    for (const slot of new Set(tasksOnNode.map((task) => task.slot))) {
      const { current, successor } = occupantsOf(this.state.slotTasks(name, slot));
      if (!service || !current) continue;
      const loss = dataLeftBy(this.state, tasksOnNode.findLast((task) => task.slot === slot) as Task);
      if (loss) this.warnings.add(`${name} leaves ${loss}`);
      const isLeaving = tasksOnNode.includes(current) && holdsRoom(current);
      const isTakingOver =
        tasksOnNode.some(({ id }) => id === current.replaces) &&
        ['assigned', 'starting'].includes(current.status.state);
      if (this.isStranded({ current, successor }))
        this.warnings.add(`${name}: slot ${slot} is pending: ${this.reasons.of(successor ?? current)}`);
      else if (isLeaving || isTakingOver) findings.push(this.slot(service, { current, successor }));
    }
    const slots = service ? desiredSlots(this.state, service) : [];
    return this.row(name, findings, slots.length, slots.filter(({ current }) => isServing(this.state, current)).length);
  }

  /** Whether a slot has no running task, and no node for one. */
  private isStranded({ current, successor }: FilledSlot): boolean {
    const isAway = holdsRoom(current) && isLost(this.state.nodes.get(current.nodeId), this.nowMs);
    return current.unplacedAtMs !== undefined || (isAway && (!successor || successor.unplacedAtMs !== undefined));
  }

  /** Leaves out slots that were already stranded before the change, with a warning, as long as some other slot runs. */
  private withoutExcused(service: Service, slots: FilledSlot[]): FilledSlot[] {
    const stranded = slots.filter((slot) => this.isStranded(slot));
    const [first] = stranded;
    if (!first || stranded.length > (service.excusedSlots ?? 0) || stranded.length === slots.length) return slots;
    const reason = this.reasons.of(first.successor ?? first.current);
    this.warnings.add(
      `${service.name}: ${plural(stranded.length, 'task')} of ${slots.length} pending, as before: ${reason}`,
    );
    return slots.filter((slot) => !this.isStranded(slot));
  }

  /** Findings for the tasks that are stopping. A task on an unreachable node isn't waited for, and gives a warning. */
  private stopping(tasks: Task[]): Finding[] {
    return tasks.filter(isStopping).flatMap((task): Finding[] => {
      const node = this.state.nodes.get(task.nodeId);
      if (!isLost(node, this.nowMs) && this.state.presenceOf(task.nodeId) !== 'silent')
        return [{ verdict: 'working', task }];
      this.warnings.add(`${node?.name} can't be reached; its containers of ${task.spec.service} stop when it is back`);
      return [];
    });
  }

  private slot(service: Service, slot: FilledSlot): Finding {
    const { current, successor } = slot;
    if (successor) return { verdict: this.verdictOn(successor), task: successor };
    if (current.nodeId !== undefined && this.isStranded(slot)) {
      // With `on_disconnect: stop`, a replacement is only a matter of time.
      const isFenced = service.spec.placement.onDisconnect === 'stop' && !isPerNode(service);
      return { verdict: isFenced ? 'working' : 'failed', task: current };
    }
    // A blocked update leaves an old task with no successor when the new spec matches no node.
    const isLeftBehind = current.spec !== service.spec && !service.job && service.update?.state === 'blocked';
    return { verdict: isLeftBehind ? 'failed' : this.verdictOn(current), task: current };
  }

  private verdictOn(task: Task): Finding['verdict'] {
    const { status, unplacedAtMs, upAtMs = 0 } = task;
    if (status.state === 'complete') return 'converged';
    if (status.reason?.startsWith(HELD_FOR_DATA)) return 'failed';
    if (status.state === 'failed' || isStuck(task) || (status.crashes ?? 0) >= CRASHES_TO_FAIL) return 'failed';
    if (unplacedAtMs !== undefined) {
      return this.roomIsComing || this.isMarkComing() || remainingMs(unplacedAtMs, UNPLACED_PATIENCE_MS, this.nowMs) > 0
        ? 'working'
        : 'failed';
    }
    if (isHeldBack(task)) return lostWriter(this.state, task) ? 'failed' : 'queued';
    const isSteady = isServing(this.state, task) && !status.crashes && remainingMs(upAtMs, SETTLE_MS, this.nowMs) === 0;
    return isSteady && task.run === undefined ? 'converged' : 'working';
  }

  /** After `--use-original`, a task that has long waited for a lost node is placed once the original's node has its mark. */
  private isMarkComing(): boolean {
    return awaitedMarks(this.state).some(({ mark }) => remainingMs(mark.atMs, MARK_PATIENCE_MS, this.nowMs) > 0);
  }

  /** Sums up findings, with the message of the task that best explains the verdict. */
  private row(name: string, findings: Finding[], desired: number, running: number): Row {
    const verdict = overall(findings.map((finding) => finding.verdict));
    const failing = findings.find((finding) => finding.verdict === 'failed')?.task;
    const awaited = findings.filter((finding) => finding.verdict === 'working').map((finding) => finding.task);
    const explaining =
      failing ??
      awaited.find((task) => isWanted(task) && this.reasons.of(task)) ??
      awaited[0] ??
      findings.find((finding) => finding.verdict === 'queued')?.task;
    const message = explaining && (this.reasons.of(explaining) ?? (failing && this.describeFailure(failing)));
    const node = this.state.nodes.get(explaining?.nodeId);
    const where = node && explaining?.status.reason && !message?.includes(node.name) ? ` (on ${node.name})` : '';
    return {
      name,
      verdict,
      desired,
      running,
      message: message ? `${isWanted(explaining) ? '' : 'stopping a task: '}${message}${where}` : null,
      failingTaskId: explaining?.status.containerId ? explaining.id : null,
    };
  }

  private describeFailure({ status }: Task): string {
    return status.crashes
      ? `it has exited ${status.crashes} times in a row`
      : `${NO_MATCHING_NODE}; the earlier release is left running`;
  }
}

/** What to report on. The parts add up. */
export interface ProgressQuery {
  stack?: string | undefined;
  services?: string[] | undefined;
  /** A node that is being drained. */
  node?: string | undefined;
  /** The `sequence` of the change that is being waited for. */
  since?: number | undefined;
}

/** The progress of a deploy, a removal or a drain. */
export function* progressOf(state: State, nowMs: () => number, query: ProgressQuery): Paced<Progress> {
  const named = (query.services ?? []).map((name) => findService(state, name).name);
  const ofStack = query.stack === undefined ? [] : state.servicesByStack.of(query.stack).keys();
  const names = [...new Set([...named, ...ofStack])];
  const [rows, warnings]: [Row[], Set<string>] = [[], new Set()];
  yield* inBatches(state, names, (services) => {
    const assessment = new Assessment(state, nowMs(), warnings);
    for (const service of services) {
      const row = assessment.service(service);
      if ((service.releasedAt ?? 0) <= (query.since ?? Infinity)) rows.push(row);
      else rows.push({ ...row, verdict: 'failed', message: SUPERSEDED, failingTaskId: null });
    }
  });
  const assessment = new Assessment(state, nowMs(), warnings);
  for (const name of state.slotsByService.names()) {
    const [tasks] = state.slotsByService.of(name).values();
    if (!state.services.get(name) && tasks?.[0]?.spec.stack === query.stack && !tasks?.[0]?.oneOff)
      rows.push(assessment.removedService(name));
  }
  if (query.node !== undefined) {
    const tasks = [...state.tasksByNode.of(findNode(state, query.node).id).values()];
    for (const { oneOff } of tasks.filter((task) => isWanted(task) && holdsRoom(task)))
      if (oneOff)
        warnings.add(`a "berth run" of ${oneOff.service} is still going on there, and a drain doesn't end it`);
    for (const name of new Set(tasks.flatMap((task) => (task.oneOff ? [] : task.spec.service)))) {
      rows.push(
        assessment.drained(
          name,
          tasks.filter((task) => task.spec.service === name),
        ),
      );
    }
  }
  const verdict = overall(rows.map((row) => row.verdict));
  // Placement and network warnings wait for the tasks to come to rest, since a task that is cut off may be about to go.
  const settled = verdict === 'working' ? [] : names.flatMap((name) => state.services.get(name) ?? []);
  return {
    verdict,
    services: rows,
    warnings: [...warnings, ...projectWarnings(state, settled), ...networkWarnings(state, settled)],
  };
}
