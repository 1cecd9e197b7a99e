import type { Cancel, Clock } from '../shared/util/clock.ts';
import { messageOf, Refusal } from '../shared/util/errors.ts';
import type { Log } from '../shared/util/log.ts';
import { pause } from '../shared/util/wait.ts';
import { Chunks } from './core/chunks.ts';
import { decide } from './core/decide.ts';
import { describeStep, hasChangedStuckService, Quarantine } from './core/quarantine.ts';
import type { Random } from './core/state/random.ts';
import type { Change } from './core/state/records.ts';
import type { State } from './core/state/state.ts';
import { Transaction, type WakeUp } from './core/state/transaction.ts';
import type { Work } from './core/state/work.ts';
import type { Paced } from './core/views/services.ts';
import { netChanges, toWrite } from './store/codec.ts';
import { OutcomeUnknown, type Store } from './store/store.ts';

const MAX_QUEUED = 100_000;
/** Reads wait for the running batch, so a batch takes no more commands once they have made this many writes. */
export const BATCH_WRITES = 500;
const RETRY_AFTER_FAILURE_MS = 2000;
export const RETRY_STUCK_MS = 30_000;

/** Changes the state. It must do no I/O, and it may be run again if the decisions of its batch throw. */
export type Command<Result> = (tx: Transaction) => Result;
/** Gets the net changes of each commit, once they are durable. */
export type Listener = (changes: Change[]) => void;

interface Queued {
  /** Runs the command, and returns the function that answers its caller once its changes are durable. */
  run(tx: Transaction): () => void;
  reject(error: unknown): void;
}

/** A batch that has been decided but not yet saved. */
interface Decided {
  tx: Transaction;
  /** One answer for each command in the batch. */
  answers: (() => void)[];
  /** Set if the batch's commands were decided one by one. */
  quarantine?: Quarantine;
}

export interface LoopParts {
  state: State;
  store: Store;
  clock: Clock;
  random: Random;
  log: Log;
}

/**
 * The only writer of the state. It runs a batch of commands, decides, commits, and only then answers the callers and
 * tells its listeners. Commands that arrive during a commit wait for the next batch. Reads run between batches, so they
 * see only what is durable.
 */
export class Loop {
  /** Called with the timings of each saved batch. `commitMs` is undefined for a batch that changed nothing. */
  onTimed: ((times: { decideMs: number; commitMs: number | undefined }) => void) | undefined;
  private readonly parts: LoopParts;
  private readonly listeners = new Set<Listener>();
  private readonly wakes = new Map<string, { atMs: number; cancel: Cancel }>();
  private readonly chunks: Chunks;
  private readonly commands: Queued[] = [];
  private readonly reads: (() => void)[] = [];
  private running: Promise<void> | undefined;
  private cancelRetry: Cancel | undefined;
  private cancelStuckRetry: Cancel | undefined;
  private isStuckRetryDue = false;
  /** The changes that the hooks have not seen, because their step is stuck. */
  private missedChanges: Change[] = [];
  private halted: Refusal | undefined;
  /**
   * Why the last commit failed. It is kept so that a full disk, which fails every later commit too, is logged only
   * once.
   */
  private failure: string | undefined;

  constructor(parts: LoopParts) {
    this.parts = parts;
    this.chunks = new Chunks(parts.state);
  }

  /** False from a failed commit until the next that succeeds, and after `halt`. */
  get isSaving(): boolean {
    return !this.halted && this.failure === undefined;
  }

  /** The new services of a large deploy whose tasks later batches will make. */
  get postponed(): ReadonlySet<string> {
    return this.chunks.postponed;
  }

  /**
   * Resolves once the command's changes, and the decisions that follow from them, are on disk. If the command or those
   * decisions throw, nothing is changed.
   */
  submit<Result>(command: Command<Result>): Promise<Result> {
    if (this.halted) return Promise.reject(this.halted);
    if (this.commands.length >= MAX_QUEUED)
      return Promise.reject(new Refusal('unavailable', 'the manager is overloaded'));
    return new Promise((resolve, reject) => {
      const run = (tx: Transaction): (() => void) => {
        const result = command(tx);
        return () => resolve(result);
      };
      this.commands.push({ run, reject });
      this.running ??= Promise.resolve().then(() => this.drain());
    });
  }

  /**
   * Like `submit`, for a caller that needs no answer. If the commit fails, the loop later reconciles everything anyway.
   */
  post(command: Command<void>): void {
    this.submit(command).catch((error: unknown) => {
      if (!(error instanceof Refusal)) this.parts.log.error({ err: error }, 'a command failed');
    });
  }

  /** Runs a view between two batches. */
  read<Result>(view: (state: State, nowMs: number) => Result): Promise<Result> {
    return new Promise((resolve, reject) => {
      const run = (): void => {
        try {
          resolve(view(this.parts.state, this.parts.clock.nowMs()));
        } catch (error) {
          reject(error);
        }
      };
      if (this.running) this.reads.push(run);
      else run();
    });
  }

  /** Runs a long view in parts, and lets batches run between the parts. */
  async readPaced<Result>(view: (state: State, nowMs: () => number) => Paced<Result>): Promise<Result> {
    const { state, clock } = this.parts;
    const parts = view(state, () => clock.nowMs());
    for (;;) {
      const part = await this.read(() => parts.next());
      if (part.done) return part.value;
      await this.giveWay();
    }
  }

  listen(listener: Listener): Cancel {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  /** Rejects every later command with this refusal. Reads go on. */
  halt(refusal: Refusal): void {
    this.halted = refusal;
  }

  async stop(): Promise<void> {
    this.halt(new Refusal('unavailable', 'the manager is stopping'));
    await this.running;
    this.cancelRetry?.();
    this.cancelStuckRetry?.();
    for (const { cancel } of this.wakes.values()) cancel();
  }

  /** Lets the event loop handle I/O. */
  private giveWay(): Promise<void> {
    return pause(this.parts.clock, 0);
  }

  private async drain(): Promise<void> {
    while (this.commands.length > 0 || !(this.chunks.isEmpty || this.halted)) {
      const queued = this.commands.length;
      const taken = await this.runBatch();
      for (const read of this.reads.splice(0)) read();
      // With a backlog, the answers must be sent before the next batch takes the thread.
      if (taken < queued || !this.chunks.isEmpty) await this.giveWay();
    }
    this.running = undefined;
    for (const read of this.reads.splice(0)) read();
  }

  /** Runs as many queued commands as fit in a batch, and returns their answers. A command that throws is undone. */
  private runCommands(tx: Transaction): (() => void)[] {
    const { state } = tx;
    const answers: (() => void)[] = [];
    for (const { run, reject } of this.commands.slice(0, BATCH_WRITES)) {
      const mark = state.journal.length;
      if (mark >= BATCH_WRITES) break;
      try {
        answers.push(run(tx));
      } catch (error) {
        state.rollBack(mark);
        answers.push(() => reject(error));
      }
    }
    return answers;
  }

  private decideBatch(): Decided {
    const { state, clock, random } = this.parts;
    const tx = new Transaction(state, clock.nowMs(), random);
    const answers = this.runCommands(tx);
    const { work } = tx;
    if (!this.isStuckRetryDue && !hasChangedStuckService(state)) {
      try {
        this.chunks.advance(tx);
        decide(tx);
        return { tx, answers };
      } catch {
        // `decideOneByOne` meets the same error again, and traces it to one command and one step.
      }
    }
    state.rollBack(0);
    return this.decideOneByOne(answers.length, work);
  }

  /**
   * Runs the first `count` commands again, in quarantine. `work` is from the first attempt, and has what running them
   * again won't repeat, such as a node's new presence.
   */
  private decideOneByOne(count: number, work: Work): Decided {
    const { state, clock, random, log } = this.parts;
    const tx = new Transaction(state, clock.nowMs(), random);
    tx.work = work;
    tx.missedChanges = this.missedChanges;
    for (const name of this.chunks.forget()) work.services.add(name);
    const quarantine = new Quarantine(tx);
    try {
      quarantine.run(() => undefined, this.isStuckRetryDue);
    } catch (error) {
      log.error({ err: error }, 'a decision failed');
    }
    this.isStuckRetryDue = false;
    const answers = this.commands.slice(0, count).map(({ run, reject }) => {
      try {
        return quarantine.run(run);
      } catch (error) {
        return () => reject(error);
      }
    });
    return { tx, answers, quarantine };
  }

  /** Decides, commits and answers one batch. Returns how many commands it took. */
  private async runBatch(): Promise<number> {
    const { state, store, clock } = this.parts;
    const startedAtMs = clock.monotonicMs();
    const decided = this.decideBatch();
    const batch = this.commands.splice(0, decided.answers.length);
    const changes = netChanges(state.journal);
    try {
      const decidedAtMs = clock.monotonicMs();
      if (changes.length > 0) await store.commit(changes.map(toWrite));
      const commitMs = changes.length > 0 ? clock.monotonicMs() - decidedAtMs : undefined;
      this.onTimed?.({ decideMs: decidedAtMs - startedAtMs, commitMs });
    } catch (error) {
      this.abandon(batch, error);
      return batch.length;
    }
    if (changes.length > 0 && this.failure !== undefined) {
      this.parts.log.info({}, 'changes are being saved again');
      this.failure = undefined;
    }
    state.journal.length = 0;
    this.noteStuck(decided);
    for (const [key, wakeUp] of decided.tx.wakeUps) this.wake(key, wakeUp);
    if (changes.length > 0) for (const listener of this.listeners) listener(changes);
    for (const answer of decided.answers) answer();
    return batch.length;
  }

  private noteStuck({ tx, quarantine }: Decided): void {
    const { state, log } = this.parts;
    this.missedChanges = netChanges([...(quarantine ? [] : this.missedChanges), ...tx.missedChanges]);
    if (!quarantine) return;
    state.stuck = quarantine.stuck;
    for (const { step, error } of quarantine.newFaults)
      log.error({ err: error }, `decisions on ${describeStep(state, step)} failed; the rest of the cluster goes on`);
    this.retryStuckLater();
  }

  private retryStuckLater(): void {
    if (this.parts.state.stuck.size === 0) return;
    this.cancelStuckRetry ??= this.parts.clock.after(RETRY_STUCK_MS, () => {
      this.cancelStuckRetry = undefined;
      this.isStuckRetryDue = true;
      this.post(() => undefined);
    });
  }

  /** Undoes a batch whose commit failed, rejects its commands, and arranges to reconcile everything a little later. */
  private abandon(batch: Queued[], error: unknown): void {
    const { state, clock, log } = this.parts;
    state.rollBack(0);
    this.chunks.forget();
    this.retryStuckLater();
    if (this.failure !== messageOf(error))
      log.error({ err: error }, 'a batch of changes could not be saved, and was undone');
    this.failure = messageOf(error);
    const refusal = new Refusal(
      'unavailable',
      error instanceof OutcomeUnknown
        ? `the change may or may not have been saved (${error.message}); it is safe to repeat`
        : `nothing was changed: the manager could not save it (${messageOf(error)})`,
    );
    refusal.cause = error;
    for (const { reject } of batch) reject(refusal);
    this.cancelRetry ??= clock.after(RETRY_AFTER_FAILURE_MS, () => {
      this.cancelRetry = undefined;
      this.post((tx) => tx.work.addEverything(state));
    });
  }

  /** Sets the timer for a wake-up, unless its target has one that fires sooner. */
  private wake(key: string, { target, inMs }: WakeUp): void {
    const { clock } = this.parts;
    const atMs = clock.monotonicMs() + inMs;
    const earlier = this.wakes.get(key);
    if (earlier && earlier.atMs <= atMs) return;
    earlier?.cancel();
    const cancel = clock.after(inMs, () => {
      this.wakes.delete(key);
      this.post((tx) => tx.work.addWoken(target));
    });
    this.wakes.set(key, { atMs, cancel });
  }
}
