// The two displays of a rollout's progress: plain lines, and a live block on a terminal.
import type { Progress } from '../../shared/api/schemas.ts';
import { formatDuration } from '../../shared/util/quantity.ts';
import { briefReason } from '../../shared/util/text.ts';
import type { Output } from './output.ts';
import { align } from './table.ts';
import { printable } from './text.ts';

type ServiceProgress = Progress['services'][number];

/** The state of a rollout after one poll. */
export interface Snapshot {
  /** The last answer, if there has been one. */
  progress: Progress | null;
  /** Why the latest poll failed, or null if the manager answered. */
  outage: string | null;
  elapsedMs: number;
}

export interface ProgressView {
  show(snapshot: Snapshot): void;
  /** Leaves the last state on the screen. */
  finish(): void;
}

/** The whole of a failure's reason is printed once, after the progress. */
function statusOf({ verdict, message, stopped }: ServiceProgress): string {
  const brief = message && briefReason(message);
  if (verdict === 'working') return brief ?? 'working';
  if (stopped && brief) return brief.replace(/^it is /, '');
  const word = verdict === 'failed' ? 'failed' : 'done';
  return brief === null ? word : `${word}: ${brief}`;
}

/** Empty for a service that is to have no task, as one that is stopped or removed. */
function countOf({ running, desired }: ServiceProgress): string {
  return desired === 0 ? '' : `${running}/${desired}`;
}

/** Progress for a pipe or a log: one line each time that a service's status changes. */
export class PlainProgress implements ProgressView {
  private readonly output: Output;
  private readonly lastLines = new Map<string, string>();
  private inOutage = false;

  constructor(output: Output) {
    this.output = output;
  }

  show({ progress, outage }: Snapshot): void {
    if (outage !== null && !this.inOutage) this.output.printStderr(`warning: ${printable(outage)}; still trying`);
    this.inOutage = outage !== null;
    this.output.warn(progress?.warnings ?? []);
    for (const service of progress?.services ?? []) {
      const line = [`${service.name}:`, countOf(service), statusOf(service)].filter(Boolean).join(' ');
      if (this.lastLines.get(service.name) !== line) this.output.print([line]);
      this.lastLines.set(service.name, line);
    }
  }

  finish(): void {}
}

const BAR_WIDTH = 12;
const MARKS = { working: '·', converged: '✓', failed: '✗' };
const URGENCY = { failed: 0, working: 1, converged: 2 };
const ERASE_BELOW = '\x1b[J';
const [WRAP_OFF, WRAP_ON] = ['\x1b[?7l', '\x1b[?7h'];

function bar({ running, desired, verdict }: ServiceProgress): string {
  const share = desired === 0 ? Number(verdict === 'converged') : Math.min(1, running / desired);
  return '█'.repeat(Math.floor(share * BAR_WIDTH)).padEnd(BAR_WIDTH, '░');
}

function rowsOf(services: ServiceProgress[]): string[] {
  return align(
    services.map((service) => [
      `${MARKS[service.verdict]} ${service.name}`,
      bar(service),
      countOf(service),
      statusOf(service),
    ]),
  );
}

/** Progress for a terminal: one block that is redrawn in place. */
export class LiveProgress implements ProgressView {
  private readonly output: Output;
  private progress: Progress | null = null;
  private drawn: string[] = [];

  constructor(output: Output) {
    this.output = output;
  }

  show({ progress, outage, elapsedMs }: Snapshot): void {
    this.progress = progress;
    const services = progress?.services ?? [];
    // The cursor can't go back to a line that has scrolled off, so the block has to fit the screen.
    const room = Math.max(1, (this.output.stdout.rows || 24) - 3);
    const shown =
      services.length <= room
        ? services
        : services.toSorted((a, b) => URGENCY[a.verdict] - URGENCY[b.verdict]).slice(0, room);
    const hidden = shown.length < services.length ? [`  and ${services.length - shown.length} more`] : [];
    const waited = elapsedMs < 1000 ? '' : ` ${formatDuration(Math.floor(elapsedMs / 1000) * 1000)}`;
    const footer = `  waiting${waited}${outage === null ? ' (Ctrl-C leaves the cluster working)' : `: ${outage}`}`;
    this.redraw([...rowsOf(shown), ...hidden, printable(footer)]);
  }

  finish(): void {
    this.redraw([]);
    this.output.print(rowsOf(this.progress?.services ?? []));
  }

  private redraw(lines: string[]): void {
    const width = this.output.stdout.columns || 80;
    const cut = lines.map((line) => (line.length < width ? line : `${line.slice(0, width - 2)}…`));
    if (cut.join('\n') === this.drawn.join('\n')) return;
    const back = this.drawn.length === 0 ? '' : `\x1b[${this.drawn.length}F${ERASE_BELOW}`;
    // Wrapping is off because wide characters can overflow a line, and the cursor would then move up too few lines.
    this.output.writeRaw(`${back}${WRAP_OFF}${cut.map((line) => `${line}\n`).join('')}${WRAP_ON}`);
    this.drawn = cut;
  }
}
