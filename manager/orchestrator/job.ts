import { sameContent } from '../../shared/canonical.ts';
import { nextRunMs } from '../../shared/cron.ts';
import { baseOf, hasEnded, isLost, isPerNode, isStopping, isWanted, jobSlot, occupantsOf } from '../state/queries.ts';
import type { Job, Service, Task } from '../state/records.ts';
import type { Turn } from '../turn.ts';
import { modeOf } from './modes.ts';
import { Slot } from './slot.ts';
import { emitServiceEvent, retire } from './tasks.ts';

/** With `overlap: allow`, a job that never ends would otherwise fill the cluster. */
const MAX_OPEN_RUNS = 10;
/** A timer knows nothing of the wall clock being set, as it is on a host that booted in 1970. */
const CLOCK_CHECK_MS = 60_000;

/** A job's runs. Each has slots of its own, and its tasks stay wanted, for `ps` and `logs`, until a later run begins. */
class Runs {
  job: Job;
  private readonly turn: Turn;
  private readonly service: Service;

  constructor(turn: Turn, service: Service) {
    this.turn = turn;
    this.service = service;
    this.job = { run: 0, ...service.job };
  }

  /** Decided, and stored with the next due time in one commit, so no restart can repeat a run or lose it. */
  startIfDue(): void {
    const { turn, service, job } = this;
    const { schedule, name } = service;
    if (schedule && job.nextAtMs !== undefined && turn.nowMs >= job.nextAtMs) {
      // Runs that were missed while no manager was up come to this one.
      job.nextAtMs = nextRunMs(schedule, turn.nowMs);
      const going = [...this.byRun()]
        .filter(([, tasks]) => tasks.some((task) => this.isGoing(task)))
        .map(([run]) => run);
      if (going.length === 0 || schedule.overlap === 'replace') job.isQueued = true;
      else if (schedule.overlap === 'allow' && going.length < MAX_OPEN_RUNS) this.begin(going);
      else emitServiceEvent(turn, service, 'job.skipped', 'skipped a run, since the last is still going');
    }
    if (job.nextAtMs !== undefined) turn.wake(name, Math.min(job.nextAtMs - turn.nowMs, CLOCK_CHECK_MS));
    if (!job.isQueued) return;
    this.endRuns([]);
    const isInTheWay = (task: Task): boolean =>
      isStopping(task) && !isLost(turn.state.nodes.get(task.nodeId), turn.nowMs);
    if (!this.tasks().some(isInTheWay)) this.begin([]);
  }

  tend(): void {
    const { turn, service, job } = this;
    const { state } = turn;
    const mode = modeOf(service);
    const standingOf = mode.standingOf(state, service);
    const slots = new Map<string, { run: number; base: string }>();
    for (const task of this.tasks()) {
      if (task.run === undefined && isWanted(task)) retire(turn, task, 'its service became a job');
      else if (task.run !== undefined && (isWanted(task) || job.older?.includes(task.run)))
        slots.set(task.slot, { run: task.run, base: baseOf(task) });
    }
    // A job with no schedule also runs on a node that joins later, and in a slot that is added later.
    const takesNewSlots = job.run > 0 && !job.isQueued && !(job.isClosed && service.schedule);
    for (const base of takesNewSlots ? mode.slots(state, service) : [])
      slots.set(jobSlot(base, job.run), { run: job.run, base });

    for (const [slot, { run, base }] of slots) {
      const standing = standingOf(base, slot);
      if (standing === 'fill') new Slot(turn, service, slot, { run, keepsSpec: true }).tend();
      else if (standing !== 'leave') {
        // What has been done stays done, or it would be done again when the node is back.
        const isKept = (task: Task): boolean =>
          isPerNode(service) && task.status.state === 'complete' && state.nodes.get(base) !== undefined;
        for (const task of state.slotTasks(service.name, slot))
          if (isWanted(task) && !isKept(task)) retire(turn, task, standing.vacate);
      }
    }
  }

  closeFinished(): void {
    const { job, turn } = this;
    for (const [run, tasks] of this.byRun()) {
      const isAway = (task: Task): boolean =>
        isPerNode(this.service) && isLost(turn.state.nodes.get(baseOf(task)), turn.nowMs);
      const isOver = tasks.some(hasEnded) && tasks.every((task) => hasEnded(task) || isAway(task));
      if (run === job.run && !isOver && !this.service.schedule) job.isClosed = undefined;
      if (!isOver || (run === job.run && job.isClosed)) continue;
      this.noteResult(run, tasks.every((task) => task.status.state === 'complete') ? 'complete' : 'failed');
      if (run !== job.run) this.endRun(run, tasks);
    }
  }

  private tasks(): Task[] {
    return this.turn.state.tasksOf(this.service.name);
  }

  /** The newest wanted task of each slot. */
  private byRun(): Map<number, Task[]> {
    const runs = new Map<number, Task[]>();
    for (const tasks of this.turn.state.slotsByService.of(this.service.name).values()) {
      const { current, successor = current } = occupantsOf(tasks);
      if (successor?.run !== undefined && !runs.get(successor.run)?.push(successor))
        runs.set(successor.run, [successor]);
    }
    return runs;
  }

  /** A run that can't be placed or started is not going, and must not make every later one be skipped. */
  private isGoing(task: Task): boolean {
    const isAway = isPerNode(this.service) && isLost(this.turn.state.nodes.get(task.nodeId), this.turn.nowMs);
    const hasLostTwin = occupantsOf(this.turn.state.slotTasks(this.service.name, task.slot)).successor !== undefined;
    return (
      hasLostTwin ||
      (task.nodeId !== undefined && !hasEnded(task) && !isAway && !(task.retry && !task.status.containerId))
    );
  }

  private noteResult(run: number, result: NonNullable<Job['last']>['result']): void {
    this.job.last = { result, atMs: this.turn.nowMs };
    if (run === this.job.run) this.job.isClosed = true;
    const what = { complete: 'has completed', failed: 'has failed', replaced: 'was cut short by the next' }[result];
    emitServiceEvent(this.turn, this.service, `job.${result}`, `run ${run} ${what}`);
  }

  private endRun(run: number, newest: Task[]): void {
    for (const task of newest.flatMap(({ slot }) =>
      this.turn.state.slotTasks(this.service.name, slot).filter(isWanted),
    )) {
      retire(this.turn, task, task.status.reason ?? 'a later run began');
    }
    this.job.older = this.job.older?.filter((other) => other !== run);
  }

  private endRuns(except: number[]): void {
    for (const [run, tasks] of this.byRun()) {
      if (except.includes(run)) continue;
      if (run !== this.job.run || !this.job.isClosed) {
        const isDone = tasks.every((task) => task.status.state === 'complete');
        this.noteResult(run, isDone ? 'complete' : tasks.some((task) => this.isGoing(task)) ? 'replaced' : 'failed');
      }
      this.endRun(run, tasks);
    }
  }

  private begin(going: number[]): void {
    this.endRuns(going);
    const { job } = this;
    Object.assign(job, { run: job.run + 1, older: going, isQueued: undefined, isClosed: undefined } satisfies Job);
    emitServiceEvent(this.turn, this.service, 'job.started', `run ${job.run} has begun`);
  }
}

export function tendJob(turn: Turn, service: Service): void {
  const runs = new Runs(turn, service);
  runs.closeFinished();
  runs.startIfDue();
  runs.tend();
  if (!sameContent(runs.job, service.job)) turn.state.services.put({ ...service, job: runs.job });
}
