import type { LogLine } from './messages.ts';

/** Docker stamps stdout and stderr separately, so a line can be a little older than the one before it. */
const OVERLAP_MS = 100;

/**
 * A reader's position in one task's log. A reader that reconnects asks again with some overlap, which `unseen` drops.
 */
export class Cursor {
  /** The time of the last line, and how many in a row had it. */
  private last: { time: string; count: number } | undefined;
  private latest = '';
  /** While an overlap is being dropped: the lines of the last time that are still to come. */
  private repeatsLeft = 0;

  /** The `sinceMs` to go on from. Undefined if no line has come yet. */
  rewind(): number | undefined {
    if (!this.last) return undefined;
    this.repeatsLeft = this.last.count;
    return Math.max(0, Date.parse(this.last.time) - OVERLAP_MS) || 0;
  }

  unseen(lines: LogLine[]): LogLine[] {
    return lines.filter(({ time }) => {
      if (this.repeatsLeft > 0 && time <= this.latest) {
        if (time === this.last?.time) this.repeatsLeft--;
        return false;
      }
      this.repeatsLeft = 0;
      if (time > this.latest) this.latest = time;
      this.last = { time, count: time === this.last?.time ? this.last.count + 1 : 1 };
      return true;
    });
  }
}
