import { messageOf } from '../../shared/util/errors.ts';
import { decide } from './decide.ts';
import type { Change } from './state/records.ts';
import type { State } from './state/state.ts';
import { hookStepOf, isStuckStep, type Step, type StuckStep, serviceOf, subjectOf } from './state/stuck.ts';
import type { Transaction } from './state/transaction.ts';

/** A command was undone because the decisions that follow from it threw. The message is written for the user. */
export class DecisionError extends Error {
  constructor(subject: string, cause: unknown) {
    super(`nothing was changed: the manager hit an error while deciding on ${subject}: ${messageOf(cause)}`, { cause });
  }
}

/** A step of a decision, and what it threw. */
export interface Fault {
  step: Step;
  error: unknown;
}

/** A step's subject for a message, such as `demo_web`, `node n1` or `pin KEY`. */
export function describeStep(state: State, step: Step): string {
  const { kind, key } = subjectOf(step);
  if (kind === 'service') return key;
  return `${kind} ${(kind === 'node' && state.nodes.get(key)?.name) || key}`;
}

/** Whether the service of any stuck step has been changed or removed since, which may have fixed the fault. */
export function hasChangedStuckService(state: State): boolean {
  return [...state.stuck.keys()].some((step) => !isStuckStep(state, step));
}

/**
 * Keeps one faulty decision from stopping the whole cluster. After a batch's decisions have thrown, it runs the
 * commands one at a time, finds the step at fault by bisection, and decides again without that step. So no decision
 * needs its own error handler, and a decision that never settles is found too.
 */
export class Quarantine {
  /** What `state.stuck` becomes once the transaction is saved. */
  stuck: ReadonlyMap<Step, StuckStep>;
  /** The faults of steps that were not stuck before, or were stuck for another cause. */
  readonly newFaults: Fault[] = [];
  private readonly tx: Transaction;

  constructor(tx: Transaction) {
    this.tx = tx;
    this.stuck = tx.state.stuck;
  }

  /**
   * Runs a command and decides. A user's command that breaks a step is undone, and throws. What a node or a timer
   * reports is true whatever follows from it, so it is kept and the step becomes stuck. `retriesAll` tries every stuck
   * step again.
   */
  run<Result>(command: (tx: Transaction) => Result, retriesAll = false): Result {
    const { tx } = this;
    const { state } = tx;
    const [start, missedChanges] = [state.journal.length, tx.missedChanges];
    try {
      const result = command(tx);
      const changes = state.journal.slice(start);
      const stuck = new Map(this.stuck);
      for (const [step, { service }] of stuck) {
        if (!retriesAll && service === serviceOf(state, step)) continue;
        stuck.delete(step);
        const { kind, key } = subjectOf(step);
        if (kind === 'service') tx.work.services.add(key);
        if (kind === 'node') tx.work.addNode(key);
      }
      const faults = this.decideWithout(stuck, [...missedChanges, ...changes]);
      const isFromUser = changes.some(({ kind }) => kind === 'audit' || kind === 'service');
      // A service that is stuck already can still be removed.
      const broken = isFromUser && faults.find(({ step }) => !this.stuck.has(step) || serviceOf(state, step));
      if (broken) throw new DecisionError(describeStep(state, broken.step), broken.error);
      this.announce(stuck, faults);
      this.stuck = stuck;
      return result;
    } catch (error) {
      state.rollBack(start);
      tx.missedChanges = missedChanges;
      tx.forgetWork();
      throw error;
    } finally {
      tx.decidedUpTo = state.journal.length;
    }
  }

  /** Decides all that can be decided, and adds the steps that throw to `stuck`. */
  private decideWithout(stuck: Map<Step, StuckStep>, changes: Change[]): Fault[] {
    const { tx } = this;
    const { state, work, decidedUpTo, missedChanges } = tx;
    const start = state.journal.length;
    const undo = (): void => {
      state.rollBack(start);
      tx.forgetWork();
      Object.assign(tx, { work, decidedUpTo, missedChanges });
    };
    const failureOf = (skips: (step: Step) => boolean): { error: unknown } | undefined => {
      tx.skips = (step) => stuck.has(step) || skips(step);
      try {
        decide(tx);
        return undefined;
      } catch (error) {
        return { error };
      }
    };
    const faults: Fault[] = [];
    for (let failure = failureOf(() => false); failure; failure = failureOf(() => false)) {
      undo();
      const steps = stepsOf(state, changes).filter((step) => !stuck.has(step));
      const ranks = new Map(steps.map((step, index) => [step, index]));
      // Running only the first `sound` steps succeeds, and running the first `faulty` steps throws.
      let [sound, faulty] = [-1, steps.length];
      while (faulty - sound > 1) {
        const count = Math.floor((sound + faulty) / 2);
        const found = failureOf((step) => (ranks.get(step) ?? -1) >= count);
        undo();
        if (found) [faulty, failure] = [count, found];
        else sound = count;
      }
      const step = steps[faulty - 1];
      if (!step) throw new DecisionError('the cluster', failure.error);
      const service = serviceOf(state, step);
      const entry = { cause: messageOf(failure.error), service };
      stuck.set(step, entry);
      // The hooks pin data and hand out addresses, so a service whose hooks were skipped must start nothing.
      if (service) stuck.set(`decide service/${service.name}`, entry);
      faults.push({ step, error: failure.error });
    }
    return faults;
  }

  /** Emits an event for each step that has become stuck, or is no longer stuck. */
  private announce(stuck: ReadonlyMap<Step, StuckStep>, faults: Fault[]): void {
    const { tx } = this;
    const emit = (step: Step, type: string, what: string): void => {
      const service = serviceOf(tx.state, step);
      const about = service && { stack: service.stack, service: service.name };
      tx.emit({ type, message: `decisions on ${describeStep(tx.state, step)} ${what}`, ...about });
    };
    for (const { step, error } of faults) {
      if (this.stuck.get(step)?.cause === messageOf(error)) continue;
      emit(step, 'decision.stuck', `are stuck on an error in the manager: ${messageOf(error)}`);
      this.newFaults.push({ step, error });
    }
    for (const step of this.stuck.keys())
      if (step.startsWith('decide ') && !stuck.has(step)) emit(step, 'decision.resumed', 'are no longer stuck');
  }
}

/**
 * All the steps that may be at fault. Hooks come first, so that a hook which throws on a decision's writes is blamed on
 * that decision.
 */
function stepsOf(state: State, changes: Change[]): Step[] {
  const services = new Set([...state.services.keys(), ...state.slotsByService.names()]);
  return [
    ...new Set(changes.map(hookStepOf)),
    ...[...state.nodes.keys()].map((id): Step => `decide node/${id}`),
    ...[...services].map((name): Step => `decide service/${name}`),
  ];
}
