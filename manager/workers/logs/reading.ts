import { Cursor } from '../../../shared/protocol/log-cursor.ts';
import { type LogLine, MAX_OUTPUT_BYTES } from '../../../shared/protocol/messages.ts';
import type { Cancel, Clock } from '../../../shared/util/clock.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import type { LineWriter } from '../../api/lines.ts';
import { type LogRequest, NodeAway, type Streams } from '../../dispatcher/streams.ts';
import { type Lane, Merge } from './merge.ts';

/** Shared out among a request's tasks as the size of their chunks, of which each has a window. */
const CHUNKS_BYTES = 2 * 1024 * 1024;
const MIN_CHUNK_BYTES = 2048;
const NODE_CHECK_MS = 500;
const SILENT = 'the node is not answering';

export interface Source {
  nodeId: string;
  label: { task: string; service: string; slot: number | string; node: string };
  /** Hides in a line what the engine may have quoted of the task's command. */
  clean?(text: string): string;
}

export type LogQuery = Pick<LogRequest, 'follow' | 'tail' | 'sinceMs'>;

export interface ReadingParts {
  clock: Clock;
  writer: LineWriter;
  /** Undefined while the node is silent. */
  streamsOf(nodeId: string): Streams | undefined;
}

interface Relay {
  source: Source;
  lane: Lane<LogLine>;
  cursor: Cursor;
  /** What to ask for while no line has come. */
  from: Omit<LogQuery, 'follow'>;
  /** Where it is reading now. */
  streams?: Streams | undefined;
  /** Its node is away, and it goes on when that is back. */
  isParked?: boolean;
  lastWarning?: string;
}

/** One request's logs. A node that can't be asked costs a warning, and not the other nodes' lines. */
export class Reading {
  private readonly parts: ReadingParts;
  private readonly query: LogQuery;
  private readonly merge: Merge<LogLine>;
  private readonly relays = new Map<string, Relay>();
  private readonly awayNodeIds = new Set<string>();
  private cancelCheck: Cancel | undefined;

  constructor(parts: ReadingParts, query: LogQuery) {
    this.parts = parts;
    this.query = query;
    this.merge = new Merge(parts.clock, (lines) => this.write(lines));
  }

  /** Resolves when each has ended, or has lost its node. */
  async begin(sources: Source[]): Promise<void> {
    const { tail, sinceMs } = this.query;
    this.checkNodes();
    const relays = sources.map((source) => this.add(source, { tail, sinceMs }, tail !== 0));
    await Promise.all(relays.map((relay) => this.run(relay, tail !== 0)));
  }

  /** For a follower: takes up new tasks from their first line, and forgets those that are gone. */
  update(sources: Source[], isGone: (taskId: string) => boolean): void {
    for (const [id, { streams }] of this.relays) if (!streams && isGone(id)) this.relays.delete(id);
    for (const source of sources)
      if (!this.relays.has(source.label.task)) void this.run(this.add(source, {}, false), false);
  }

  close(): void {
    this.cancelCheck?.();
  }

  private add(source: Source, from: Relay['from'], hasBacklog: boolean): Relay {
    const relay = { source, from, lane: this.merge.lane(hasBacklog), cursor: new Cursor() };
    this.relays.set(source.label.task, relay);
    return relay;
  }

  private checkNodes(): void {
    this.cancelCheck = this.parts.clock.after(NODE_CHECK_MS, () => this.checkNodes());
    for (const relay of this.relays.values()) {
      if (!this.parts.streamsOf(relay.source.nodeId)) relay.streams?.giveUpLogs(SILENT);
      else if (relay.isParked) void this.run(relay, false);
    }
  }

  /** The backlog is asked for by itself, because only its end shows that a quiet task has nothing older to come. */
  private async run(relay: Relay, hasBacklog: boolean): Promise<void> {
    const { clock, writer } = this.parts;
    const askedAtMs = clock.nowMs();
    relay.isParked = false;
    let error = hasBacklog ? await this.read(relay, false) : undefined;
    relay.lane.caughtUp();
    if (hasBacklog && !error) relay.from = { sinceMs: relay.from.sinceMs };
    if (error) await this.warn(relay, error);
    if (!this.query.follow || writer.signal.aborted) return;
    if (!(error instanceof NodeAway)) {
      error = await this.read(relay, true);
      if (error) await this.warn(relay, error);
    }
    if (relay.from.tail === 0) relay.from = { sinceMs: Math.max(askedAtMs, relay.from.sinceMs ?? 0) };
    relay.isParked = error instanceof NodeAway;
  }

  private async read(relay: Relay, follow: boolean): Promise<unknown> {
    const { source, cursor, lane } = relay;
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
        await lane.push(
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

  /** A write fails only when the reader has gone, which the signal tells. */
  private async write(values: unknown[]): Promise<void> {
    const { write, signal } = this.parts.writer;
    if (!signal.aborted) await write(values).catch(() => undefined);
  }
}
