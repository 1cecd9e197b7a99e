// The passes into and out of a node's staging areas, and what each pass must remember for the next. That is kept in memory
// only: after a restart, the first pass compares every file's content.
import { PassThrough } from 'node:stream';
import { text } from 'node:stream/consumers';
import type { From, Source } from '../../../../shared/protocol/staging.ts';
import { transferPath } from '../../../../shared/protocol/volumes.ts';
import { KeyedMutex } from '../../../../shared/util/keyed-mutex.ts';
import { formatDuration } from '../../../../shared/util/quantity.ts';
import { Area } from './areas.ts';
import type { Process } from './freezer.ts';
import { liveTreeOf, type StagingParts, writersOf } from './live-data.ts';
import type { Channel } from './remote-pass.ts';
import type { Stamps, Tree } from './trees.ts';

/** Passes are repeated while the service runs, until one is this short or this many have been made. */
const SHORT_PASS_MS = 1000;
const MAX_LIVE_PASSES = 3;
/** Docker's defaults for a health check's interval and timeout. */
const DEFAULT_CHECK_MS = 30_000;

interface One {
  stagingId: string;
  source: Source;
}

interface Duplex {
  upload: string;
  download: string;
  version: string;
}

/** What a staged folder holds: a version that another node sent, or the files of a local folder with these stamps. */
interface Contents {
  version?: string;
  origin?: string;
  stamps?: Stamps | undefined;
}

type Running = Process & { checkMs: number; isHealthy: boolean };

export class Passes {
  /** By container id: until when a failed health check may have been caused by a pause. */
  readonly excusedUntilMs = new Map<string, number>();
  private readonly parts: StagingParts;
  /** By staging area, and then by staged folder, or by `sent NAME` for what the other node was last sent. */
  private readonly contents = new Map<string, Map<string, Contents>>();
  private readonly pausing = new KeyedMutex();

  constructor(parts: StagingParts) {
    this.parts = parts;
  }

  /** Resolves once no container is paused. A container that started meanwhile would write during the last pass. */
  pauseEnded(): Promise<void> {
    return this.pausing.settled();
  }

  versionIn(area: Area, name: string): string | null {
    return this.contentsOf(area.id).get(area.folderOf(name))?.version ?? null;
  }

  forget(stagingId: string): void {
    this.contents.delete(stagingId);
  }

  async stage(
    { stagingId, sources, maxPauseMs }: { stagingId: string; sources: Source[]; maxPauseMs?: number | undefined },
    signal: AbortSignal,
  ): Promise<{ afterMs: number; pausedMs: number }> {
    const { clock } = this.parts.context;
    const startMs = clock.monotonicMs();
    const area = await Area.get(this.parts, stagingId);
    const trees = await Promise.all(sources.map((source) => liveTreeOf(this.parts, source)));
    // This node is the writer now, so a copy that it kept as the standby is about to be overwritten.
    await area.save({ whole: undefined });
    const pass = async (writers: Process[], isInUse: boolean, until: AbortSignal): Promise<void> => {
      for (const [index, tree] of trees.entries())
        await this.copy(area, tree, area.folderOf(sources[index]?.name ?? ''), { writers, isInUse, signal: until });
    };
    for (let count = 1, tookMs = Infinity; count <= MAX_LIVE_PASSES && tookMs > SHORT_PASS_MS; count++) {
      const beganMs = clock.monotonicMs();
      await pass(await this.runningWriters(sources), true, signal);
      tookMs = clock.monotonicMs() - beganMs;
    }
    if (maxPauseMs === undefined) return { afterMs: 0, pausedMs: 0 };
    return this.pausing.take('', async () => {
      const writers = await this.runningWriters(sources);
      const { beganMs, pausedMs } = await this.withFreezeLocks(writers, () =>
        this.whilePaused(writers, maxPauseMs, (thawed) => pass(writers, false, AbortSignal.any([signal, thawed]))),
      );
      const started = (await this.runningWriters(sources)).some(({ pid }) => !writers.some((each) => each.pid === pid));
      if (started) throw new Error('a container started during the last pass');
      await Promise.all(sources.map((source) => liveTreeOf(this.parts, source)));
      return { afterMs: beganMs - startMs, pausedMs };
    });
  }

  /** Copies a standby's incoming folders to the kept ones, so that the next passes can't leave it without a whole copy. */
  async keep(area: Area, signal: AbortSignal): Promise<void> {
    const { whole } = area.record;
    if (whole?.side !== 'incoming') return;
    for (const name of whole.names) {
      const kept = area.folderOf(name, 'kept');
      await this.parts.files.makeFolder(kept, 0o700);
      await this.copy(area, { folder: area.folderOf(name) }, kept, { writers: [], isInUse: false, signal });
      await this.parts.files.flush(kept);
    }
    await area.save({ whole: { ...whole, side: 'kept' } });
  }

  async send(request: One & Duplex & { from: From; base: string | null }, signal: AbortSignal): Promise<void> {
    const { stagingId, source, from, base, version } = request;
    const tree = await this.treeOf(request);
    const [memory, key] = [this.contentsOf(stagingId), `sent ${source.name}`];
    const last = memory.get(key);
    const before = last?.version === base && last.origin === tree.folder ? last.stamps : undefined;
    const writers = from === 'running' ? await this.runningWriters([source]) : [];
    const mapped = (): Promise<Set<string>> => this.parts.files.mappedInodes(writers);
    const stamps = await this.withChannel(request, signal, (channel, until) =>
      this.parts.files.send({ from: tree, before, mapped, isInUse: from === 'running', signal: until }, channel),
    );
    // The data must still be there, and a stopped service's must still have no writer.
    await this.treeOf(request);
    memory.set(key, { version, origin: tree.folder, stamps });
  }

  async receive(request: One & Duplex, signal: AbortSignal): Promise<void> {
    const area = await Area.get(this.parts, request.stagingId);
    await this.keep(area, signal);
    const [memory, folder] = [this.contentsOf(area.id), area.folderOf(request.source.name)];
    await this.withChannel(request, signal, (channel, until) =>
      this.parts.files.receive(folder, channel, () => memory.delete(folder), until),
    );
    // Flushed now, while the service may still be running, so that little is left to flush once it has stopped.
    await this.parts.files.flush(folder);
    memory.set(folder, { version: request.version });
  }

  async sendArchive(request: One & { transfer: string; from: From }, signal: AbortSignal): Promise<void> {
    const { files, context } = this.parts;
    const upload = async (archive: NodeJS.ReadableStream): Promise<void> =>
      void (await text(await context.manager().open('PUT', transferPath(request.transfer), archive, signal)));
    await files.readArchive(await this.treeOf(request), request.from === 'running', upload, signal);
  }

  async receiveArchive(
    { stagingId, source, transfer }: One & { transfer: string },
    signal: AbortSignal,
  ): Promise<void> {
    const { files, context } = this.parts;
    const folder = (await Area.get(this.parts, stagingId)).folderOf(source.name);
    await files.remove(folder);
    await files.makeFolder(folder, 0o700);
    const archive = await context.manager().open('GET', transferPath(transfer), undefined, signal);
    await files.unpackArchive(archive, stagedTreeOf(folder, source), signal).finally(() => archive.destroy());
    await files.flush(folder);
  }

  private contentsOf(stagingId: string): Map<string, Contents> {
    const memory = this.contents.get(stagingId) ?? new Map<string, Contents>();
    this.contents.set(stagingId, memory);
    return memory;
  }

  private async treeOf({ stagingId, source, from }: One & { from: From }): Promise<Tree> {
    if (from === 'staged') return stagedTreeOf((await Area.get(this.parts, stagingId)).folderOf(source.name), source);
    const [writer] = from === 'stopped' ? await writersOf(this.parts, [source]) : [];
    if (writer) throw new Error(`the running container ${writer.name} writes to ${source.name}`);
    return liveTreeOf(this.parts, source);
  }

  private async copy(
    area: Area,
    from: Tree,
    to: string,
    { writers, isInUse, signal }: { writers: Process[]; isInUse: boolean; signal: AbortSignal },
  ): Promise<void> {
    const { files } = this.parts;
    const memory = this.contentsOf(area.id);
    if (memory.get(to)?.origin !== from.folder) memory.delete(to);
    const before = memory.get(to)?.stamps;
    const stamps = await files.copy({ from, to, before, mapped: () => files.mappedInodes(writers), isInUse, signal });
    memory.set(to, { origin: from.folder, stamps });
  }

  /** The node's own containers that write to the sources. Berth pauses no others. */
  private async runningWriters(sources: Source[]): Promise<Running[]> {
    const running: Running[] = [];
    for (const { containerId, taskId } of await writersOf(this.parts, sources)) {
      const found = taskId ? await this.parts.context.docker().inspectContainer(containerId) : undefined;
      if (!found?.State.Pid) continue;
      const { Interval, Timeout } = found.Config.Healthcheck ?? {};
      const checkMs = [Interval, Timeout].reduce((sum: number, ns) => sum + (ns ? ns / 1e6 : DEFAULT_CHECK_MS), 0);
      running.push({ containerId, pid: found.State.Pid, checkMs, isHealthy: found.State.Health?.Status === 'healthy' });
    }
    return running;
  }

  private withFreezeLocks<Result>([first, ...rest]: Running[], work: () => Promise<Result>): Promise<Result> {
    if (!first) return work();
    return this.parts.context.docker().freezeLocks.take(first.containerId, () => this.withFreezeLocks(rest, work));
  }

  private async whilePaused(
    writers: Running[],
    limitMs: number,
    work: (thawed: AbortSignal) => Promise<void>,
  ): Promise<{ beganMs: number; pausedMs: number }> {
    const { files, context } = this.parts;
    const { clock } = context;
    const beganMs = clock.monotonicMs();
    /** Lasts until a check that began after the pause has had time to end. */
    const excuse = (endMs: number): void => {
      for (const { containerId, checkMs, isHealthy } of writers)
        if (isHealthy) this.excusedUntilMs.set(containerId, endMs + checkMs + SHORT_PASS_MS);
      context.reportsChanged();
    };
    for (const [id, untilMs] of this.excusedUntilMs) if (untilMs < beganMs) this.excusedUntilMs.delete(id);
    excuse(beganMs + limitMs);
    try {
      await files.whileFrozen(writers, writers.length > 0 ? limitMs : 0, work);
    } catch (error) {
      if (writers.length === 0 || clock.monotonicMs() - beganMs < limitMs) throw error;
      throw new Error(`the last pass took longer than max_pause, ${formatDuration(limitMs)}, so the pause was ended`);
    } finally {
      excuse(clock.monotonicMs());
    }
    return { beganMs, pausedMs: writers.length > 0 ? clock.monotonicMs() - beganMs : 0 };
  }

  private async withChannel<Result>(
    { upload, download }: Duplex,
    outer: AbortSignal,
    work: (channel: Channel, signal: AbortSignal) => Promise<Result>,
  ): Promise<Result> {
    const manager = this.parts.context.manager();
    const ended = new AbortController();
    const signal = AbortSignal.any([outer, ended.signal]);
    const [input, output] = [new PassThrough(), new PassThrough()];
    input.on('error', () => undefined);
    const fail = (error: Error): void => void input.destroy(error);
    const uploaded = manager.open('PUT', transferPath(upload), output, signal).then(text).catch(fail);
    // The manager answers only once the other node has sent something, and that node may be waiting for this one.
    manager
      .open('GET', transferPath(download), undefined, signal)
      .then((answer) => answer.on('error', fail).pipe(input), fail);
    try {
      const result = await work({ input, output }, signal);
      output.end();
      await uploaded;
      return result;
    } finally {
      ended.abort();
    }
  }
}

function stagedTreeOf(folder: string, { name, isFile }: Source): Tree {
  return isFile ? { folder, only: name.slice(name.lastIndexOf('/') + 1) } : { folder };
}
