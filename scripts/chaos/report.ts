import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../shared/util/errors.ts';

const MAX_SHOWN = 40;

/** What a run did and found. All of it goes to `story.log`, with the time of day that the daemons' logs have. */
export class Report {
  readonly findings: string[] = [];
  private readonly counts = new Map<string, number>();
  private readonly file: string;

  constructor(folder: string) {
    this.file = join(folder, 'story.log');
  }

  get isClean(): boolean {
    return this.findings.length === 0;
  }

  note(line: string): void {
    appendFileSync(this.file, `${new Date().toISOString()} ${line}\n`);
  }

  say(line: string): void {
    this.note(line);
    console.log(line);
  }

  fail(...findings: string[]): void {
    for (const finding of findings)
      if (this.findings.push(finding) <= MAX_SHOWN) this.say(`FOUND: ${finding}`);
      else this.note(`FOUND: ${finding}`);
  }

  count(what: string): void {
    this.counts.set(what, (this.counts.get(what) ?? 0) + 1);
  }

  sayCounts(): void {
    for (const what of [...this.counts.keys()].sort())
      this.say(`${String(this.counts.get(what)).padStart(8)}  ${what}`);
  }
}

/** Looks until nothing is wrong, and gives what still is at the deadline. */
export async function settle(look: () => Promise<string[]>, timeoutMs: number, everyMs = 300): Promise<string[]> {
  const deadlineMs = performance.now() + timeoutMs;
  for (;;) {
    const wrong = await look().catch((error: unknown) => [messageOf(error)]);
    if (wrong.length === 0 || performance.now() > deadlineMs) return wrong;
    await sleep(everyMs);
  }
}

/** Repeats a step of the set-up until it works. */
export async function insist<Result>(step: () => Promise<Result>, timeoutMs = 120_000): Promise<Result> {
  let result: Result | undefined;
  const attempt = async (): Promise<string[]> => {
    result = await step();
    return [];
  };
  const [failure] = await settle(attempt, timeoutMs, 50);
  if (failure !== undefined) throw new Error(`gave up after ${timeoutMs / 1000} s: ${failure}`);
  return result as Result;
}
