import type { Progress, Verdict } from '../../shared/api.ts';
import { findNode, findService } from '../state/find.ts';
import { holdsRoom, isLost, isStopping, isWanted, occupantsOf, remainingMs } from '../state/queries.ts';
import type { Service, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { isServing, Reasons } from './reasons.ts';
import { NO_MATCHING_NODE } from './services.ts';
import { desiredSlots, type FilledSlot } from './slots.ts';

// Whether a change has taken, for the commands that wait. It only reads: a verdict of `failed` stops nothing.

/** A bad command often starts and exits at once, so a task has to stay up this long to count. */
const SETTLE_MS = 1500;
/** Nodes that were started a moment before the deploy get this long to turn up. */
const UNPLACED_PATIENCE_MS = 3000;
/** With the agent's back-off that is about ten seconds: enough for a database that a service crashes without. */
const CRASHES_TO_FAIL = 6;
const ATTEMPTS_TO_FAIL = 3;

/** `queued`: it waits for its turn in an update, so it is not what holds the service up. */
interface Finding {
  verdict: Verdict | 'queued';
  task: Task;
}

type Row = Progress['services'][number];

function overall(verdicts: Finding['verdict'][]): Verdict {
  if (verdicts.includes('working')) return 'working';
  if (verdicts.includes('failed')) return 'failed';
  return verdicts.includes('queued') ? 'working' : 'converged';
}

class Assessment {
  private readonly state: State;
  private readonly nowMs: number;
  private readonly reasons: Reasons;
  private readonly roomIsComing: boolean;
  private readonly warnings = new Set<string>();

  constructor(state: State, nowMs: number) {
    this.state = state;
    this.nowMs = nowMs;
    this.reasons = new Reasons(state);
    this.roomIsComing = [...state.stoppingByNode.names()].some((id) => state.presenceOf(id) === 'heard');
  }

  result(services: Row[]): Progress {
    return { verdict: overall(services.map((row) => row.verdict)), services, warnings: [...this.warnings] };
  }

  service(service: Service): Row {
    const slots = desiredSlots(this.state, service);
    if (service.mode === 'global' && slots.length === 0) this.warnings.add(`${service.name}: ${NO_MATCHING_NODE}`);
    const findings = [...slots.map((slot) => this.slot(service, slot)), ...this.stopping(this.tasksOf(service.name))];
    const running = slots.filter(({ current }) => current.spec === service.spec && isServing(this.state, current));
    return this.row(service.name, findings, slots.length, running.length);
  }

  removedService(name: string): Row {
    return this.row(name, this.stopping(this.tasksOf(name)), 0, 0);
  }

  /** A drain is over when the node is empty, and the tasks that left it are up elsewhere or have nowhere to go. */
  drained(name: string, tasksOnNode: Task[]): Row {
    const service = this.state.services.get(name);
    const findings = this.stopping(tasksOnNode);
    for (const slot of new Set(tasksOnNode.map((task) => task.slot))) {
      const tasks = this.state.slotTasks(name, slot);
      const { current, successor } = occupantsOf(tasks);
      if (!service || !current) continue;
      const leaving = tasksOnNode.includes(current) && holdsRoom(current);
      if (current.unplacedAtMs !== undefined)
        this.warnings.add(`${name}: a task is pending: ${this.reasons.of(current)}`);
      else if (leaving) findings.push(this.slot(service, { current, successor, tasks }));
    }
    const { desired, running } = service ? this.service(service) : { desired: 0, running: 0 };
    return this.row(name, findings, desired, running);
  }

  private tasksOf(service: string): Task[] {
    return [...this.state.slotsByService.of(service).values()].flat();
  }

  private stopping(tasks: Task[]): Finding[] {
    return tasks.filter(isStopping).flatMap((task): Finding[] => {
      const node = this.state.nodes.get(task.nodeId);
      if (!isLost(node, this.nowMs) && this.state.presenceOf(task.nodeId) !== 'silent')
        return [{ verdict: 'working', task }];
      this.warnings.add(`${node?.name} can't be reached; its containers of ${task.spec.service} stop when it is back`);
      return [];
    });
  }

  private slot(service: Service, { current, successor }: FilledSlot): Finding {
    if (successor) return { verdict: this.verdictOn(successor), task: successor };
    const verdict = current.spec === service.spec ? this.verdictOn(current) : this.stranded(current);
    return { verdict, task: current };
  }

  /** An old task that nothing is to replace: its node is away, or the new spec matches no node. */
  private stranded(task: Task): Verdict {
    return this.state.presenceOf(task.nodeId) === 'heard' ? 'failed' : 'working';
  }

  private verdictOn(task: Task): Finding['verdict'] {
    const { status, retry, unplacedAtMs, upAtMs = 0 } = task;
    if (status.state === 'complete') return 'converged';
    if (status.state === 'failed') return 'failed';
    if (unplacedAtMs !== undefined) {
      return this.roomIsComing || remainingMs(unplacedAtMs, UNPLACED_PATIENCE_MS, this.nowMs) > 0
        ? 'working'
        : 'failed';
    }
    if (isServing(this.state, task)) {
      if (status.crashes) return status.crashes >= CRASHES_TO_FAIL ? 'failed' : 'working';
      return remainingMs(upAtMs, SETTLE_MS, this.nowMs) === 0 ? 'converged' : 'working';
    }
    if ((status.crashes ?? 0) >= CRASHES_TO_FAIL) return 'failed';
    // Failing twice on one node means that there was no other left to try.
    if (retry && retry.count >= ATTEMPTS_TO_FAIL && retry.count > retry.nodeIds.length) return 'failed';
    return task.desired === 'ready' && status.prepared ? 'queued' : 'working';
  }

  private row(name: string, findings: Finding[], desired: number, running: number): Row {
    const verdict = overall(findings.map((finding) => finding.verdict));
    const failing = findings.find((finding) => finding.verdict === 'failed')?.task;
    const awaited = findings.filter((finding) => finding.verdict === 'working').map((finding) => finding.task);
    const telling = failing ?? awaited.find((task) => isWanted(task) && this.reasons.of(task)) ?? awaited[0];
    const message = telling && (this.reasons.of(telling) ?? (failing && this.describeFailure(failing)));
    const node = this.state.nodes.get(telling?.nodeId);
    const where = node && telling?.status.reason ? ` (on ${node.name})` : '';
    return {
      name,
      verdict,
      desired,
      running,
      message: message ? `${isWanted(telling) ? '' : 'stopping a task: '}${message}${where}` : null,
      failingTaskId: failing?.status.containerId ? failing.id : null,
    };
  }

  private describeFailure({ status }: Task): string {
    return status.crashes
      ? `it has exited ${status.crashes} times in a row`
      : `${NO_MATCHING_NODE}; the earlier release is left running`;
  }
}

export interface ProgressQuery {
  stack?: string | undefined;
  services?: string[] | undefined;
  /** A node that is being drained. */
  node?: string | undefined;
}

export function progressOf(state: State, nowMs: number, query: ProgressQuery): Progress {
  const assessment = new Assessment(state, nowMs);
  const named = (query.services ?? []).map((name) => findService(state, name));
  const ofStack = query.stack === undefined ? [] : [...state.servicesByStack.of(query.stack).values()];
  const rows = [...named, ...ofStack].map((service) => assessment.service(service));
  for (const name of state.slotsByService.names()) {
    const [tasks] = state.slotsByService.of(name).values();
    if (!state.services.get(name) && tasks?.[0]?.spec.stack === query.stack) rows.push(assessment.removedService(name));
  }
  if (query.node !== undefined) {
    const tasks = [...state.tasksByNode.of(findNode(state, query.node).id).values()];
    for (const name of new Set(tasks.map((task) => task.spec.service))) {
      rows.push(
        assessment.drained(
          name,
          tasks.filter((task) => task.spec.service === name),
        ),
      );
    }
  }
  return assessment.result(rows);
}
