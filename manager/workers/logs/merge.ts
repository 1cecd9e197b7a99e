import type { Cancel, Clock } from '../../../shared/util/clock.ts';

/** How long, in all, one source may hold the others up. After that its lines come out as they arrive. */
export const PATIENCE_MS = 2000;
/** Shorter waits are the ordinary pace of a long backlog, and don't count. */
const ORDINARY_WAIT_MS = 200;

interface Timed {
  /** RFC 3339 in UTC with nine decimals, as engines write it, so that it sorts as text. */
  time: string;
}

export interface Lane<Line> {
  /** Resolves when all of them have been written. */
  push(lines: Line[]): Promise<void>;
  /** Its backlog is over, so nothing waits for it any more. */
  caughtUp(): void;
}

interface Held<Line> {
  lines: Line[];
  release(): void;
}

interface Awaited {
  patienceMs: number;
  /** Left out while it has lines to show. */
  wait?: { sinceMs: number; cancel: Cancel } | undefined;
}

/** Writes the lines of many sources in time order, holding one chunk of each. */
export class Merge<Line extends Timed> {
  private readonly clock: Clock;
  private readonly write: (lines: Line[]) => Promise<void>;
  private readonly held = new Map<Lane<Line>, Held<Line>>();
  private readonly awaited = new Map<Lane<Line>, Awaited>();
  private isWriting = false;

  /** `write` never rejects. */
  constructor(clock: Clock, write: (lines: Line[]) => Promise<void>) {
    this.clock = clock;
    this.write = write;
  }

  lane(hasBacklog: boolean): Lane<Line> {
    const lane: Lane<Line> = { push: (lines) => this.push(lane, lines), caughtUp: () => this.stopAwaiting(lane) };
    if (hasBacklog) this.awaited.set(lane, { patienceMs: PATIENCE_MS });
    this.beginWait(lane);
    return lane;
  }

  private beginWait(lane: Lane<Line>): void {
    const awaited = this.awaited.get(lane);
    if (!awaited) return;
    const cancel = this.clock.after(Math.max(awaited.patienceMs, ORDINARY_WAIT_MS), () => this.stopAwaiting(lane));
    awaited.wait = { sinceMs: this.clock.monotonicMs(), cancel };
  }

  private stopAwaiting(lane: Lane<Line>): void {
    this.awaited.get(lane)?.wait?.cancel();
    if (this.awaited.delete(lane)) void this.flow();
  }

  private push(lane: Lane<Line>, lines: Line[]): Promise<void> {
    if (lines.length === 0) return Promise.resolve();
    const awaited = this.awaited.get(lane);
    if (awaited?.wait) {
      const waitedMs = this.clock.monotonicMs() - awaited.wait.sinceMs;
      if (waitedMs > ORDINARY_WAIT_MS) awaited.patienceMs -= waitedMs;
      awaited.wait.cancel();
      awaited.wait = undefined;
    }
    return new Promise((release) => {
      this.held.set(lane, { lines, release });
      void this.flow();
    });
  }

  private async flow(): Promise<void> {
    if (this.isWriting) return;
    this.isWriting = true;
    for (let lines = this.takeDue(); lines.length > 0; lines = this.takeDue()) {
      const emptied = [...this.held].filter(([, held]) => held.lines.length === 0);
      await this.write(lines);
      for (const [lane, { release }] of emptied) {
        this.held.delete(lane);
        this.beginWait(lane);
        release();
      }
    }
    this.isWriting = false;
  }

  /** The lines that no awaited source can still precede. */
  private takeDue(): Line[] {
    let limit: string | undefined;
    for (const lane of this.awaited.keys()) {
      const lines = this.held.get(lane)?.lines;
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
