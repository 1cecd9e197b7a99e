import type { Cancel, Clock } from '../../../shared/util/clock.ts';

/** How long, in all, one source may hold the others up. After that, its lines are written as they arrive. */
export const MAX_HOLD_UP_MS = 2000;
/** Shorter waits are the ordinary pace of a long backlog, and don't count towards `MAX_HOLD_UP_MS`. */
const ORDINARY_WAIT_MS = 200;

interface Timed {
  /** RFC 3339 in UTC with nine decimals, as engines write it, so that it sorts as text. */
  time: string;
}

/** Where one source hands in its lines. */
export interface MergeInput<Line> {
  /** Resolves when all of these lines have been written. */
  push(lines: Line[]): Promise<void>;
  /** Says that the source has no more old lines, so the others no longer wait for it. */
  caughtUp(): void;
}

interface Held<Line> {
  lines: Line[];
  release(): void;
}

/** A source that may still send older lines than those in hand. */
interface Awaited {
  allowanceMs: number;
  /** Left out while the source has lines in hand. */
  wait?: { sinceMs: number; cancel: Cancel } | undefined;
}

/** Writes the lines of many sources in time order, keeping at most one chunk of each in memory. */
export class LogMerge<Line extends Timed> {
  private readonly clock: Clock;
  private readonly write: (lines: Line[]) => Promise<void>;
  private readonly held = new Map<MergeInput<Line>, Held<Line>>();
  private readonly awaited = new Map<MergeInput<Line>, Awaited>();
  private isWriting = false;

  /** `write` must never reject. */
  constructor(clock: Clock, write: (lines: Line[]) => Promise<void>) {
    this.clock = clock;
    this.write = write;
  }

  addInput(hasBacklog: boolean): MergeInput<Line> {
    const input: MergeInput<Line> = {
      push: (lines) => this.push(input, lines),
      caughtUp: () => this.stopAwaiting(input),
    };
    if (hasBacklog) this.awaited.set(input, { allowanceMs: MAX_HOLD_UP_MS });
    this.beginWait(input);
    return input;
  }

  private beginWait(input: MergeInput<Line>): void {
    const awaited = this.awaited.get(input);
    if (!awaited) return;
    const cancel = this.clock.after(Math.max(awaited.allowanceMs, ORDINARY_WAIT_MS), () => this.stopAwaiting(input));
    awaited.wait = { sinceMs: this.clock.monotonicMs(), cancel };
  }

  private stopAwaiting(input: MergeInput<Line>): void {
    this.awaited.get(input)?.wait?.cancel();
    if (this.awaited.delete(input)) void this.writeDue();
  }

  private push(input: MergeInput<Line>, lines: Line[]): Promise<void> {
    if (lines.length === 0) return Promise.resolve();
    const awaited = this.awaited.get(input);
    if (awaited?.wait) {
      const waitedMs = this.clock.monotonicMs() - awaited.wait.sinceMs;
      if (waitedMs > ORDINARY_WAIT_MS) awaited.allowanceMs -= waitedMs;
      awaited.wait.cancel();
      awaited.wait = undefined;
    }
    return new Promise((release) => {
      this.held.set(input, { lines, release });
      void this.writeDue();
    });
  }

  private async writeDue(): Promise<void> {
    if (this.isWriting) return;
    this.isWriting = true;
    for (let lines = this.takeDue(); lines.length > 0; lines = this.takeDue()) {
      const emptied = [...this.held].filter(([, held]) => held.lines.length === 0);
      await this.write(lines);
      for (const [input, { release }] of emptied) {
        this.held.delete(input);
        this.beginWait(input);
        release();
      }
    }
    this.isWriting = false;
  }

  /** Takes the lines that no awaited source can still precede. */
  private takeDue(): Line[] {
    let limit: string | undefined;
    for (const input of this.awaited.keys()) {
      const lines = this.held.get(input)?.lines;
      if (!lines) return [];
      let latest = '';
      for (const { time } of lines) if (time > latest) latest = time;
      if (limit === undefined || latest < limit) limit = latest;
    }
    const due: { line: Line; order: string }[] = [];
    for (const { lines } of this.held.values()) {
      const firstLater = lines.findIndex(({ time }) => limit !== undefined && time > limit);
      // A source's own order is kept, even where its clock was set back.
      let order = '';
      for (const line of lines.splice(0, firstLater < 0 ? lines.length : firstLater)) {
        if (line.time > order) order = line.time;
        due.push({ line, order });
      }
    }
    return due.sort((a, b) => (a.order < b.order ? -1 : Number(a.order > b.order))).map(({ line }) => line);
  }
}
