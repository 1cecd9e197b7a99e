// `berth logs`: finds the tasks that a name stands for, and relays their logs from their nodes.

import type { LogEntry } from '../../../shared/api/schemas.ts';
import { logCleaner } from '../../../shared/model/reasons.ts';
import { Cursor } from '../../../shared/protocol/log-cursor.ts';
import { type LogLine, MAX_OUTPUT_BYTES } from '../../../shared/protocol/messages.ts';
import type { Cancel, Clock } from '../../../shared/util/clock.ts';
import { InputError, messageOf, Refusal } from '../../../shared/util/errors.ts';
import { hasWords, withoutTerminalCodes } from '../../../shared/util/text.ts';
import { findScope, servicesIn } from '../../core/state/find.ts';
import { stoppedReason } from '../../core/state/queries.ts';
import type { Task } from '../../core/state/records.ts';
import type { State } from '../../core/state/state.ts';
import { slotLabel, splitSlotName } from '../../core/views/slots.ts';
import { isAssigned } from '../../dispatcher/assignments.ts';
import { type LogRequest, NodeAway, type Streams } from '../../dispatcher/streams.ts';
import type { WorkerContext } from '../run.ts';
import { type LineWriter, onEachCommit } from '../streaming.ts';
import { LogMerge, type MergeInput } from './merge.ts';

/** Divided among a request's tasks to give their chunk size, so that memory is bounded however many tasks there are. */
const CHUNKS_BYTES = 2 * 1024 * 1024;
const MAX_TASKS_PER_REQUEST = 1000;
const MIN_CHUNK_BYTES = 2048;
const NODE_CHECK_MS = 500;
const SILENT = 'the node is not answering';

/** One task whose log is read. */
interface Source {
  nodeId: string;
  label: { task: string; service: string; slot: number | string; node: string };
  /** Hides what Docker may have quoted in a line from the task's command, which can hold a password. */
  clean?(text: string): string;
}

type LabelledLine = LogLine & Source['label'];

type LogQuery = Pick<LogRequest, 'follow' | 'tail' | 'sinceMs'>;

interface Parts {
  clock: Clock;
  writer: LineWriter<LogEntry>;
  /** Undefined while the node is silent. */
  streamsOf(nodeId: string): Streams | undefined;
}

/** How far one task's log has been read. */
interface Relay {
  source: Source;
  input: MergeInput<LabelledLine>;
  cursor: Cursor;
  /** Where to start. Once a line has come, the cursor decides. */
  from: Omit<LogQuery, 'follow'>;
  /** The node's streams, while the log is being read. */
  streams?: Streams | undefined;
  /** The task's node is away, and reading goes on when it is back. */
  awaitsNode?: boolean;
  lastWarning?: string;
}

/**
 * Reads the logs of one request's tasks. A node that can't be asked costs a warning, and the other nodes' lines still
 * come.
 */
export class LogReader {
  private readonly parts: Parts;
  private readonly query: LogQuery;
  private readonly merge: LogMerge<LabelledLine>;
  private readonly relays = new Map<string, Relay>();
  private readonly awayNodeIds = new Set<string>();
  private cancelCheck: Cancel | undefined;

  constructor(parts: Parts, query: LogQuery) {
    this.parts = parts;
    this.query = query;
    this.merge = new LogMerge(parts.clock, (lines) => this.write(lines));
  }

  /** Resolves when each task's log has ended, or its node is lost. */
  async begin(sources: Source[]): Promise<void> {
    const { tail, sinceMs } = this.query;
    this.checkNodes();
    const relays = sources.map((source) => this.add(source, { tail, sinceMs }, tail !== 0));
    await Promise.all(relays.map((relay) => this.run(relay, tail !== 0)));
  }

  /** With `follow`: reads new tasks from their first line, and forgets the tasks that are gone. */
  update(sources: Source[], isGone: (taskId: string) => boolean): void {
    for (const [id, { streams }] of this.relays) if (!streams && isGone(id)) this.relays.delete(id);
    for (const source of sources)
      if (!this.relays.has(source.label.task)) void this.run(this.add(source, {}, false), false);
  }

  close(): void {
    this.cancelCheck?.();
  }

  private add(source: Source, from: Relay['from'], hasBacklog: boolean): Relay {
    const relay = { source, from, input: this.merge.addInput(hasBacklog), cursor: new Cursor() };
    this.relays.set(source.label.task, relay);
    return relay;
  }

  private checkNodes(): void {
    this.cancelCheck = this.parts.clock.after(NODE_CHECK_MS, () => this.checkNodes());
    for (const relay of this.relays.values()) {
      if (!this.parts.streamsOf(relay.source.nodeId)) relay.streams?.giveUpLogs(SILENT);
      else if (relay.awaitsNode) void this.run(relay, false);
    }
  }

  /**
   * Old lines are asked for separately from new ones: only the end of that request shows that a quiet task has no more.
   */
  private async run(relay: Relay, hasBacklog: boolean): Promise<void> {
    const { clock, writer } = this.parts;
    const askedAtMs = clock.nowMs();
    relay.awaitsNode = false;
    let error = hasBacklog ? await this.read(relay, false) : undefined;
    relay.input.caughtUp();
    if (hasBacklog && !error) relay.from = { sinceMs: relay.from.sinceMs };
    if (error) await this.warn(relay, error);
    if (!this.query.follow || writer.signal.aborted) return;
    if (!(error instanceof NodeAway)) {
      error = await this.read(relay, true);
      if (error) await this.warn(relay, error);
    }
    if (relay.from.tail === 0) relay.from = { sinceMs: Math.max(askedAtMs, relay.from.sinceMs ?? 0) };
    relay.awaitsNode = error instanceof NodeAway;
  }

  private async read(relay: Relay, follow: boolean): Promise<unknown> {
    const { source, cursor, input } = relay;
    relay.streams = this.parts.streamsOf(source.nodeId);
    if (!relay.streams) return new NodeAway(SILENT);
    this.awayNodeIds.delete(source.nodeId);
    const sinceMs = cursor.rewind();
    const shareBytes = Math.floor(CHUNKS_BYTES / this.relays.size);
    const request = {
      taskId: source.label.task,
      follow,
      chunkBytes: Math.min(Math.max(shareBytes, MIN_CHUNK_BYTES), MAX_OUTPUT_BYTES),
      ...(sinceMs === undefined ? relay.from : { sinceMs }),
    };
    try {
      for await (const lines of relay.streams.logs(request, this.parts.writer.signal))
        await input.push(
          cursor
            .unseen(lines)
            .map((line) => ({ ...line, text: source.clean?.(line.text) ?? line.text, ...source.label })),
        );
      return undefined;
    } catch (error) {
      return error;
    } finally {
      relay.streams = undefined;
    }
  }

  private async warn(relay: Relay, error: unknown): Promise<void> {
    const { nodeId, label } = relay.source;
    let warning = `no more logs of ${label.service}.${label.slot} on ${label.node}: ${messageOf(error)}`;
    if (error instanceof NodeAway) {
      if (this.awayNodeIds.has(nodeId)) return;
      this.awayNodeIds.add(nodeId);
      warning = `${label.node} is not answering, so its logs are missing${this.query.follow ? ' until it is back' : ''}`;
    } else if (warning === relay.lastWarning) return;
    relay.lastWarning = warning;
    await this.write([{ warning }]);
  }

  /** A write fails only when the client has gone, which aborts the signal too. */
  private async write(values: LogEntry[]): Promise<void> {
    const { write, signal } = this.parts.writer;
    if (!signal.aborted) await write(values).catch(() => undefined);
  }
}

/** The tasks that have a container, of a stack, a service, a SERVICE.SLOT or a task id. Call `list` to list them again. */
function selectSources(state: State, of: string): { list(): Source[]; warnings: string[] } {
  const named = state.tasks.get(of);
  const { of: whole, slot } = splitSlotName(state, of);
  const scope = named ? undefined : findScope(state, whole);
  if (slot !== undefined && !state.tasksOf(whole).some((task) => String(slotLabel(state, task)) === slot))
    throw new Refusal('not-found', `${whole} has no slot ${slot}; see "berth ps ${whole}"`);
  const tasks = (): Task[] =>
    scope ? servicesIn(state, scope).flatMap(({ name }) => state.tasksOf(name)) : [state.tasks.get(of) ?? []].flat();
  const idle = scope ? servicesIn(state, scope).filter(stoppedReason) : [];
  const list = (): Source[] =>
    tasks()
      .filter(isAssigned)
      .filter((task) => task.status.containerId !== undefined)
      .filter((task) => slot === undefined || String(slotLabel(state, task)) === slot)
      .map((task) => ({
        nodeId: task.nodeId,
        clean: logCleaner(task.spec.container),
        label: {
          task: task.id,
          service: task.spec.service,
          slot: slotLabel(state, task),
          node: state.nodes.get(task.nodeId)?.name ?? '',
        },
      }));
  const warnings = idle.map((service) => `${service.name}: ${stoppedReason(service)}`);
  if (named?.status.containerId !== undefined && !isAssigned(named))
    warnings.push(`the log of task ${of} was removed with its container: ${named.stopReason ?? 'it has ended'}`);
  return { list, warnings };
}

/** Checks a request for logs, and returns what writes them. A bad name is refused here, before any answer has begun. */
export async function openLogs(
  { loop, clock, dispatcher }: Pick<WorkerContext, 'loop' | 'clock' | 'dispatcher'>,
  of: string,
  { filter = '', ...query }: LogQuery & { filter?: string | undefined },
): Promise<(writer: LineWriter<LogEntry>) => Promise<void>> {
  const { listSources, first, warnings } = await loop.read((state) => {
    const { list, warnings } = selectSources(state, of);
    return { listSources: list, first: list(), warnings };
  });
  if (first.length > MAX_TASKS_PER_REQUEST)
    throw new InputError(`${of} has more than ${MAX_TASKS_PER_REQUEST} tasks; name one service or task`);
  const isWanted = (entry: LogEntry): boolean =>
    'warning' in entry ||
    hasWords(filter, () => [`${entry.service}.${entry.slot}`, entry.node, withoutTerminalCodes(entry.text)]);
  return async ({ write, signal }) => {
    const writer = { signal, write: (entries: LogEntry[]): Promise<void> => write(entries.filter(isWanted)) };
    await write(warnings.map((warning) => ({ warning })));
    const reader = new LogReader({ clock, writer, streamsOf: (nodeId) => dispatcher.streamsOf(nodeId) }, query);
    const update = (state: State): void =>
      reader.update(listSources().slice(0, MAX_TASKS_PER_REQUEST), (id) => !isAssigned(state.tasks.get(id)));
    try {
      await Promise.all([
        reader.begin(first),
        query.follow && onEachCommit(loop, writer.signal, () => loop.read(update)),
      ]);
    } finally {
      reader.close();
    }
  };
}
