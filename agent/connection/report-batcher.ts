import type { TaskReport } from '../../shared/model/task.ts';
import { type AgentMessage, MAX_AGENT_MESSAGE_BYTES } from '../../shared/protocol/messages.ts';
import type { Cancel, Clock } from '../../shared/util/clock.ts';

/** Reports that arrive within this time of the last message are sent together. */
const BATCH_MS = 10;
const CHUNK_BYTES = MAX_AGENT_MESSAGE_BYTES / 4;

/** Splits a list into chunks of at most `maxBytes` each. An item that is larger than that gets a chunk of its own. */
export function* chunks<Item>(items: Item[], maxBytes: number, bytesOf: (item: Item) => number): Generator<Item[]> {
  let chunk: Item[] = [];
  let totalBytes = 0;
  for (const item of items) {
    const bytes = bytesOf(item);
    if (chunk.length > 0 && totalBytes + bytes > maxBytes) {
      yield chunk;
      chunk = [];
      totalBytes = 0;
    }
    chunk.push(item);
    totalBytes += bytes;
  }
  if (chunk.length > 0) yield chunk;
}

/** Sends a single report at once, and batches a burst of them, keeping only the latest report for each task. */
export class ReportBatcher {
  private readonly clock: Clock;
  private readonly send: (message: AgentMessage) => void;
  private readonly waiting = new Map<string, TaskReport>();
  private cancelBatch: Cancel | undefined;

  constructor(clock: Clock, send: (message: AgentMessage) => void) {
    this.clock = clock;
    this.send = send;
  }

  add(reports: TaskReport[]): void {
    for (const report of reports) this.waiting.set(report.id, report);
    if (!this.cancelBatch) this.flush();
  }

  flush(): void {
    this.close();
    if (this.waiting.size === 0) return;
    const all = [...this.waiting.values()];
    this.waiting.clear();
    this.cancelBatch = this.clock.after(BATCH_MS, () => this.flush());
    for (const reports of chunks(all, CHUNK_BYTES, (report) => Buffer.byteLength(JSON.stringify(report)))) {
      this.send({ type: 'reports', reports });
    }
  }

  close(): void {
    this.cancelBatch?.();
    this.cancelBatch = undefined;
  }
}
