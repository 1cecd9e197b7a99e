import { nextRunMs } from '../../../shared/model/cron.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { emitServiceEvent } from '../state/events.ts';
import { baseOf, hasEnded, isPerNode, isWanted, jobSlot, occupantsOf, someOf } from '../state/queries.ts';
import type { Job, Service, Task } from '../state/records.ts';
import type { SlotIndex, SlotTasks } from '../state/slot-index.ts';
import { retire } from '../state/tasks.ts';
import type { Transaction } from '../state/transaction.ts';
import { paceOf } from '../state/work.ts';
import { isGone } from './displacement.ts';
import { modeOf } from './modes.ts';
import { Slot } from './slot.ts';

/** With `overlap: allow`, a job that never ends would otherwise fill the cluster with runs. */
const MAX_OPEN_RUNS = 10;
/** A schedule is checked this often, since timers don't notice the wall clock being set, as after a boot in 1970. */
const CLOCK_CHECK_MS = 60_000;

function newestOf(tasks: SlotTasks): Task | undefined {
  const { current, successor = current } = occupantsOf(tasks);
  return successor;
}

/**
 * Starts and ends a job's runs. Each run has its own slots, and its tasks stay wanted, for `ps` and `logs`, until a
 * later run begins.
 */
class Runs {
  job: Job;
  private readonly tx: Transaction;
  private readonly service: Service;

  constructor(tx: Transaction, service: Service) {
    this.tx = tx;
    this.service = service;
    this.job = { run: 0, ...service.job };
  }

  /**
   * Begins a run that is due or queued. The next due time is stored in the same commit, so a restart can't repeat or
   * lose a run.
   */
  startIfDue(): void {
    const { tx, service, job } = this;
    const { schedule, name } = service;
    if (schedule && job.nextAtMs !== undefined && tx.nowMs >= job.nextAtMs) {
      // All the runs that were missed while no manager was up are made up for by this one.
      job.nextAtMs = nextRunMs(schedule, tx.nowMs);
      if (!this.request()) emitServiceEvent(tx, service, 'job.skipped', 'skipped a run, since the last is still going');
    }
    if (job.nextAtMs !== undefined) tx.wake(paceOf(name), Math.min(job.nextAtMs - tx.nowMs, CLOCK_CHECK_MS));
    if (!job.isQueued) return;
    this.endRuns([]);
    const stopping = tx.state.stoppingByService.of(name).values();
    if (!someOf(stopping, ({ nodeId }) => !this.isGone(nodeId))) this.begin([]);
  }

  /** Asks for a run, as the job's `overlap` says. Returns false if the run is skipped. */
  request(): boolean {
    const { overlap = 'skip' } = this.service.schedule ?? { overlap: 'replace' };
    const going = this.runs().filter((run) => this.newestIn(run).some((task) => this.isGoing(task)));
    if (going.length === 0 || overlap === 'replace') this.job.isQueued = true;
    else if (overlap === 'allow' && going.length < MAX_OPEN_RUNS) this.begin(going);
    else return false;
    return true;
  }

  /** Reconciles the named slots. With `isWhole`, the latest run's slots that have no task yet are filled too. */
  reconcile(names: Set<string>, isWhole: boolean): void {
    const { tx, service, job } = this;
    const { state } = tx;
    const mode = modeOf(service);
    const intentOf = mode.intents(state, service);
    const slots = new Map<string, { run: number; base: string }>();
    for (const task of [...names].flatMap((slot) => state.slotTasks(service.name, slot))) {
      if (task.run === undefined && isWanted(task)) retire(tx, task, 'its service became a job');
      else if (task.run !== undefined && (isWanted(task) || job.older?.includes(task.run)))
        slots.set(task.slot, { run: task.run, base: baseOf(task) });
    }
    // A job with no schedule also runs on a node that joins later, and in a slot that is added later.
    if (job.run > 0 && !job.isQueued && !(job.isClosed && service.schedule)) {
      const { run } = job;
      const bases = isWhole
        ? mode.slots(state, service)
        : [...names].flatMap((slot) => (slot.endsWith(jobSlot('', run)) ? baseOf({ slot, run }) : []));
      for (const base of bases) slots.set(jobSlot(base, run), { run, base });
    }

    for (const [slot, { run, base }] of slots) {
      const intent = intentOf(base, slot);
      if (intent === 'fill') new Slot(tx, service, slot, { run, keepsSpec: true }).reconcile();
      else if (intent !== 'freeze') {
        // A global job's completed task is kept, or the job would run again when the node is back.
        const isKept = (task: Task): boolean =>
          isPerNode(service) && task.status.state === 'complete' && state.nodes.get(base) !== undefined;
        for (const task of state.slotTasks(service.name, slot))
          if (isWanted(task) && !isKept(task)) retire(tx, task, intent.vacate);
      }
    }
  }

  /** Records the result of each run that is over. */
  closeFinished(): void {
    const { job } = this;
    for (const run of this.runs()) {
      const isOver = this.isOver(run);
      if (run === job.run && !isOver && !this.service.schedule) job.isClosed = undefined;
      if (!isOver || (run === job.run && job.isClosed)) continue;
      const tasks = this.newestIn(run);
      this.noteResult(run, tasks.every((task) => task.status.state === 'complete') ? 'complete' : 'failed');
      if (run !== job.run) this.endRun(run, tasks);
    }
  }

  /** Slots by run: all that have a wanted task (`wanted`), or those whose newest task has not ended (`open`). */
  private slotsByRun(which: 'wanted' | 'open'): SlotIndex<string> {
    return this.tx.state.slotIndexes.of(this.service.name, which, [], (tasks) => {
      const task = newestOf(tasks);
      return task?.run === undefined || (which === 'open' && hasEnded(task)) ? undefined : String(task.run);
    });
  }

  /** The runs that have a wanted task, oldest first. */
  private runs(): number[] {
    return [...this.slotsByRun('wanted').names()].map(Number).sort((a, b) => a - b);
  }

  /** The newest wanted task of each slot. */
  private newestIn(run: number): Task[] {
    return [...this.slotsByRun('wanted').of(String(run)).values()].flatMap((tasks) => newestOf(tasks) ?? []);
  }

  /**
   * A run is over when at least one task has ended and the rest have too, except a global job's tasks on lost nodes.
   */
  private isOver(run: number): boolean {
    const open = this.slotsByRun('open').of(String(run));
    const isAwaited = (slot: string): boolean => !isPerNode(this.service) || !this.isGone(baseOf({ slot, run }));
    return open.size < this.slotsByRun('wanted').of(String(run)).size && !someOf(open.keys(), isAwaited);
  }

  private isGone(nodeId: string | undefined): boolean {
    return isGone(this.tx, paceOf(this.service.name), nodeId);
  }

  /** A task that can't be placed or started doesn't count as going, or every later run would be skipped. */
  private isGoing(task: Task): boolean {
    const isAway = isPerNode(this.service) && this.isGone(task.nodeId);
    // A slot has a successor when its task's node is lost, and the task may still be running there.
    const isBeingReplaced = occupantsOf(this.tx.state.slotTasks(this.service.name, task.slot)).successor !== undefined;
    return (
      isBeingReplaced ||
      (task.nodeId !== undefined && !hasEnded(task) && !isAway && !(task.retry && !task.status.containerId))
    );
  }

  private noteResult(run: number, result: NonNullable<Job['last']>['result']): void {
    this.job.last = { result, atMs: this.tx.nowMs };
    if (run === this.job.run) this.job.isClosed = true;
    const what = { complete: 'has completed', failed: 'has failed', replaced: 'was cut short by the next' }[result];
    emitServiceEvent(this.tx, this.service, `job.${result}`, `run ${run} ${what}`);
  }

  private endRun(run: number, newest: Task[]): void {
    for (const task of newest.flatMap(({ slot }) =>
      this.tx.state.slotTasks(this.service.name, slot).filter(isWanted),
    )) {
      retire(this.tx, task, task.status.reason ?? 'a later run began');
    }
    this.job.older = this.job.older?.filter((other) => other !== run);
  }

  private endRuns(except: number[]): void {
    for (const run of this.runs()) {
      if (except.includes(run)) continue;
      const tasks = this.newestIn(run);
      if (run !== this.job.run || !this.job.isClosed) {
        const isDone = tasks.every((task) => task.status.state === 'complete');
        this.noteResult(run, isDone ? 'complete' : tasks.some((task) => this.isGoing(task)) ? 'replaced' : 'failed');
      }
      this.endRun(run, tasks);
    }
  }

  /** Begins the next run, and ends all earlier runs except those in `going`. */
  private begin(going: number[]): void {
    this.endRuns(going);
    const { job } = this;
    Object.assign(job, { run: job.run + 1, older: going, isQueued: undefined, isClosed: undefined } satisfies Job);
    emitServiceEvent(this.tx, this.service, 'job.started', `run ${job.run} has begun`);
  }
}

/** Starts and ends a job's runs, and reconciles their slots. `isWhole` says that `slots` has all slots with tasks. */
export function reconcileJob(tx: Transaction, service: Service, slots: Set<string>, isWhole: boolean): void {
  const runs = new Runs(tx, service);
  runs.closeFinished();
  runs.startIfDue();
  runs.reconcile(slots, isWhole);
  // A slot that was just added reopens the run. That must be noted now, since a new task causes no further round.
  runs.closeFinished();
  if (!sameContent(runs.job, service.job)) tx.state.services.put({ ...service, job: runs.job });
}

/** Runs a job now, for `berth restart`. */
export function runNow(tx: Transaction, service: Service): void {
  const runs = new Runs(tx, service);
  const awaitedRun = runs.job.run + 1;
  if (!runs.request()) {
    const wayOut = `wait for it, or end it with "berth stop ${service.name}" and "berth start ${service.name}"`;
    throw new Refusal('conflict', `${service.name} is still running, and its "overlap" skips another run; ${wayOut}`);
  }
  tx.state.services.put({ ...service, job: { ...runs.job, awaitedRun } });
}

/** A stopped job's record when it is started. A scheduled job makes up for no run that it missed or left unfinished. */
export function resumedJob({ job, schedule }: Service, nowMs: number): Job | undefined {
  if (!job || !schedule) return job;
  return { run: job.run, last: job.last, isClosed: true, nextAtMs: nextRunMs(schedule, nowMs) };
}
