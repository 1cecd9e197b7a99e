import { stagingVolumeOf } from '../../../../shared/model/storage.ts';
import type { Assignment } from '../../../../shared/model/task.ts';
import type { Call } from '../../../../shared/protocol/call.ts';
import {
  CHECK_COPY,
  DISCARD_STAGING,
  KEEP_COPY,
  MEASURE,
  type Measured,
  OPEN_STAGING,
  PLACE_STAGED,
  RECEIVE_ARCHIVE,
  RECEIVE_CHANGES,
  RUN_BEFORE,
  SEND_ARCHIVE,
  SEND_CHANGES,
  STAGE,
} from '../../../../shared/protocol/staging.ts';
import { messageOf } from '../../../../shared/util/errors.ts';
import { KeyedMutex } from '../../../../shared/util/keyed-mutex.ts';
import { formatDuration } from '../../../../shared/util/quantity.ts';
import { runHook } from '../../../docker/exec.ts';
import { identityOf } from '../../../docker/labels.ts';
import { redact } from '../../../docker/redact.ts';
import { nameOf } from '../../../docker/views.ts';
import { type Handler, handle } from '../../task-hook.ts';
import { Area } from './areas.ts';
import { measure, type StagingParts } from './live-data.ts';
import { Passes } from './passes.ts';
import { Placer } from './placing.ts';

/** A node's part in snapshots, standbys and moves in passes. It answers the calls in shared/protocol/staging.ts. */
export class Staging {
  private readonly parts: StagingParts;
  private readonly placer: Placer;
  private readonly passes: Passes;
  /** One call at a time for each area. A call that was cut off may still be cleaning up when the manager tries again. */
  private readonly mutex = new KeyedMutex();
  /** The areas that calls have named. */
  private readonly usedIds = new Set<string>();
  private tasks: Assignment[] = [];

  private constructor(parts: StagingParts, placer: Placer) {
    this.parts = parts;
    this.placer = placer;
    this.passes = new Passes(parts);
  }

  static async open(parts: StagingParts): Promise<Staging> {
    await parts.files
      .thawLeftovers()
      .catch((error: unknown) => parts.context.log.debug({ err: error }, "can't end a pause"));
    return new Staging(parts, await Placer.open(parts));
  }

  get excusedUntilMs(): ReadonlyMap<string, number> {
    return this.passes.excusedUntilMs;
  }

  assigned(tasks: Assignment[]): void {
    this.tasks = tasks;
  }

  /** Throws if the task would start on data that is half placed or was left behind, and waits for a pause to end. */
  async guard(task: Assignment): Promise<void> {
    this.finishPlacing();
    this.placer.guard(task);
    await this.parts.folderMarks.guard(task);
    if (task.pinned) await this.passes.pauseEnded();
  }

  finishPlacing(): void {
    for (const id of this.placer.unfinishedIds().filter((each) => !this.mutex.isBusy(each)))
      this.mutex
        .take(id, () => this.placer.finish(id))
        .catch((error: unknown) => this.parts.context.log.warn({}, `can't put a copy in place: ${messageOf(error)}`));
  }

  /** Removes these areas, and the temporary ones that aren't in `keep`. */
  async discard(ids: string[], keep: string[]): Promise<void> {
    const older = new Set(this.usedIds);
    // The manager may have begun to use another area since it sent `keep`.
    const isUnused = (id: string): boolean => !keep.includes(id) && (older.has(id) || !this.usedIds.has(id));
    // The sender of a move has no area, but remembers its passes.
    const ofMemory = [...older].filter(isUnused);
    await Promise.all(ids.map((id) => this.remove(id)));
    // A call that came just before this one may still be creating its area.
    await Promise.all(ofMemory.map((id) => this.mutex.take(id, async () => undefined)));
    for (const id of await Area.temporaryIds(this.parts)) if (isUnused(id)) await this.remove(id);
    for (const id of ofMemory) {
      this.passes.forget(id);
      this.usedIds.delete(id);
    }
  }

  /** If the volume is a staging area, removes it with the folders that it has on other disks. */
  async removeFoldersOf(volume: string): Promise<void> {
    const id = volume.slice(stagingVolumeOf('').length);
    if (volume === stagingVolumeOf(id)) await this.remove(id);
  }

  handlers(): Handler[] {
    const { parts, passes, placer } = this;
    const { files, context } = parts;
    const inArea = <Params extends { stagingId: string }, Result>(
      call: Call<Params, Result>,
      work: (params: Params, signal: AbortSignal) => Promise<Result>,
    ): Handler =>
      handle(call, (params, signal) => {
        this.usedIds.add(params.stagingId);
        return this.mutex.take(params.stagingId, async () => {
          signal.throwIfAborted();
          await placer.finish(params.stagingId);
          return work(params, signal);
        });
      });
    const done = (): object => ({});
    return [
      handle(MEASURE, async (request, signal) => {
        const obstacle = await files.obstacle(context.docker());
        const sources: Measured[] = [];
        for (const source of obstacle ? [] : request.sources) sources.push(await measure(parts, source, signal));
        return { obstacle, sources };
      }),
      inArea(OPEN_STAGING, async ({ stagingId, sources, isStandby = false, replaces }, signal) => {
        const obstacle = await files.obstacle(context.docker());
        if (obstacle) throw new Error(obstacle);
        if (replaces) await placer.check(sources, replaces);
        const area = (await Area.find(parts, stagingId)) ?? (await Area.create(parts, stagingId, isStandby));
        await area.addFolders(sources);
        await area.checkRoom(sources, isStandby && replaces ? ['incoming', 'kept'] : ['incoming'], !replaces, signal);
        return { versions: sources.map(({ name }) => passes.versionIn(area, name)) };
      }),
      handle(RUN_BEFORE, (request) => this.runBefore(request).then(done)),
      inArea(STAGE, (request, signal) => passes.stage(request, signal)),
      inArea(SEND_CHANGES, (request, signal) => passes.send(request, signal).then(done)),
      inArea(RECEIVE_CHANGES, (request, signal) => passes.receive(request, signal).then(done)),
      inArea(SEND_ARCHIVE, (request, signal) => passes.sendArchive(request, signal).then(done)),
      inArea(RECEIVE_ARCHIVE, (request, signal) => passes.receiveArchive(request, signal).then(done)),
      inArea(KEEP_COPY, async ({ stagingId, sources, asOfMs }) => {
        const area = await Area.get(parts, stagingId);
        // Without this, a copy that was deleted between two passes would count as whole.
        if (sources.some(({ name }) => passes.versionIn(area, name) === null))
          throw new Error('its copy is incomplete');
        await area.save({ whole: { side: 'incoming', asOfMs, names: sources.map(({ name }) => name) } });
        return {};
      }),
      inArea(CHECK_COPY, async ({ stagingId, sources, asOfMs }) => ({
        isWhole: (await Area.find(parts, stagingId))?.hasWholeCopy(sources, asOfMs) ?? false,
      })),
      inArea(PLACE_STAGED, async (request) => {
        passes.forget(request.stagingId);
        return { kept: await placer.place(request) };
      }),
      handle(DISCARD_STAGING, ({ ids, keep }) => this.discard(ids, keep).then(done)),
    ];
  }

  private remove(id: string): Promise<void> {
    return this.mutex.take(id, async () => {
      await this.placer.finish(id);
      await (await Area.find(this.parts, id))?.remove();
      await this.placer.forget(id);
      this.passes.forget(id);
    });
  }

  private async runBefore({
    taskId,
    command,
    timeoutMs,
  }: {
    taskId: string;
    command: string[];
    timeoutMs: number;
  }): Promise<void> {
    const { docker, clock, owner } = this.parts.context;
    const task = this.tasks.find(({ id }) => id === taskId);
    const running = await docker().listContainers({ status: ['running'] });
    const container = running.find((info) => identityOf(nameOf(info), info.Labels, owner)?.taskId === taskId);
    if (!task || !container) throw new Error('its container is not running, so the "before" command can\'t run');
    const result = await runHook({ api: docker(), clock }, container.Id, { command }, timeoutMs).catch(
      (error: unknown) => {
        throw new Error(`the "before" command could not be run: ${redact(messageOf(error), task.container)}`);
      },
    );
    if (!result) throw new Error(`the "before" command did not end within ${formatDuration(timeoutMs)}`);
    const output = redact(result.output, task.container);
    if (result.exitCode !== 0)
      throw new Error(`the "before" command failed (exit code ${result.exitCode}${output && `: ${output}`})`);
  }
}
