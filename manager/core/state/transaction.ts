import type { ClusterEvent } from '../../../shared/api/schemas.ts';
import { remainingMs } from './queries.ts';
import type { Random } from './random.ts';
import type { Change } from './records.ts';
import type { State } from './state.ts';
import { isStuckStep, type Step } from './stuck.ts';
import { type WakeTarget, Work } from './work.ts';

export const MAX_EVENTS = 2000;
export const MAX_AUDIT_ENTRIES = 10_000;

/** An event or audit entry before it is given its number and time. */
export type Entry = Omit<ClusterEvent, 'sequence' | 'time'>;

/** A request to decide on a service again once some time has passed. */
export interface WakeUp {
  target: WakeTarget;
  inMs: number;
}

/**
 * All that a command or a decision may use: the state, one reading of the clock and seeded randomness. Its changes are
 * the state's journal, which the caller commits or undoes. Nothing that takes a transaction does I/O or sets a timer.
 */
export class Transaction {
  readonly state: State;
  readonly nowMs: number;
  readonly random: Random;
  /** Set for a plan, which wants only the outcome, so pauses and `depends_on` are skipped. */
  readonly isRehearsal: boolean;
  /** How many of the journal's entries the decisions have seen. */
  decidedUpTo = 0;
  /** What the next round of decisions looks at. Add to it for a reason that the journal doesn't show. */
  work = new Work();
  /** The services whose update is advanced once their slots have come to rest. */
  readonly updating = new Set<string>();
  /** The wake-ups that decisions have asked for, the soonest for each target. Equal targets have equal keys. */
  readonly wakeUps = new Map<string, WakeUp>();
  /** New services of a large deploy that this batch leaves without tasks, since a later chunk makes those. */
  postponed: ReadonlySet<string> = new Set();
  /** Whether decisions must skip a step. It is unset while no step is stuck. */
  skips: ((step: Step) => boolean) | undefined;
  /** The changes whose hooks were skipped. The next `decide` offers them to the hooks again. */
  missedChanges: readonly Change[] = [];

  constructor(state: State, nowMs: number, random: Random, isRehearsal = false) {
    this.state = state;
    this.nowMs = nowMs;
    this.random = random;
    this.isRehearsal = isRehearsal;
    this.skips = state.stuck.size > 0 ? (step) => isStuckStep(state, step) : undefined;
  }

  /** False for a service whose decisions throw. Its tasks are left as they are, so that other services can go on. */
  mayDecide(service: string): boolean {
    return !this.skips?.(`decide service/${service}`);
  }

  /** Runs `command`, and returns its result with the changes that it made, apart from those of the rest of the batch. */
  track<Result>(command: () => Result): { result: Result; changes: Change[] } {
    const { journal } = this.state;
    const start = journal.length;
    const result = command();
    return { result, changes: journal.slice(start) };
  }

  /** Drops the work that was noted by decisions which have been undone. */
  forgetWork(): void {
    this.work = new Work();
    this.updating.clear();
  }

  /** Whether a deadline has passed. If it has not, `target` is woken when it does. */
  isOverdue(target: WakeTarget, sinceMs: number, durationMs: number): boolean {
    const leftMs = remainingMs(sinceMs, durationMs, this.nowMs);
    if (leftMs > 0) this.wake(target, leftMs);
    return leftMs === 0;
  }

  /** Like `isOverdue`, for a pause that only paces the work. A dry run skips such pauses. */
  hasWaited(target: WakeTarget, sinceMs: number, durationMs: number): boolean {
    return this.isRehearsal || this.isOverdue(target, sinceMs, durationMs);
  }

  /** Asks the loop to decide on `target` again after that long. */
  wake(target: WakeTarget, inMs: number): void {
    const key = `${target.includesSlots} ${target.service}`;
    if (inMs < (this.wakeUps.get(key)?.inMs ?? Infinity)) this.wakeUps.set(key, { target, inMs });
  }

  /** Records an event. An event with an actor also goes into the audit trail. */
  emit(event: Entry): void {
    const { events, lastEventSequence } = this.state;
    events.put({ sequence: lastEventSequence + 1, time: new Date(this.nowMs).toISOString(), ...event });
    events.delete(String(lastEventSequence + 1 - MAX_EVENTS));
    if (event.actor !== undefined) this.audit(event);
  }

  /** Adds to the audit trail. The trail has its own limit, so that a flood of task events can't push entries out. */
  audit(entry: Entry): void {
    const { audit, lastAuditSequence } = this.state;
    audit.put({ sequence: lastAuditSequence + 1, time: new Date(this.nowMs).toISOString(), ...entry });
    audit.delete(String(lastAuditSequence + 1 - MAX_AUDIT_ENTRIES));
  }
}
