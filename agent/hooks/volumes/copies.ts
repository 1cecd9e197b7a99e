import type { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { HELD_FOR_DATA } from '../../../shared/model/storage.ts';
import { COPY_LABEL, type MoveMark, type VolumeMark } from '../../../shared/protocol/volume-marks.ts';
import {
  type CopyMethod,
  DIGEST_VOLUME,
  DISCARD_COPY,
  EXAMINE_VOLUME,
  type Examination,
  FINISH_COPY,
  RECEIVE_COPY,
  SEND_VOLUME,
  transferPath,
} from '../../../shared/protocol/volumes.ts';
import { KeyedMutex } from '../../../shared/util/keyed-mutex.ts';
import type { VolumeInfo } from '../../docker/client.ts';
import { EngineError } from '../../docker/engine.ts';
import type { HostContext } from '../context.ts';
import { type Handler, handle } from '../task-hook.ts';
import { ARCHIVERS, digestOf, flush, reachesFiles } from './archives.ts';
import { usersOfVolume } from './containers.ts';
import { HELPER_PREFIX, HelperContainers } from './helper-containers.ts';
import { identityOf, Marks, markOn, rankOf } from './marks.ts';

interface Copy {
  volume: string;
  copyId: string;
}

interface Reading {
  volume: string;
  method: CopyMethod;
}

/** The steps of a move that work outside the engine and take real time. The simulator replaces them. */
export interface CopyTools {
  digestOf: typeof digestOf;
  flush: typeof flush;
}

/**
 * A node's part in volume moves. The source sends the volume. The destination receives it into a copy that is marked
 * `unfinished`, which no task may mount until the manager has compared the digests and finished it.
 */
export class Copies {
  readonly helpers: HelperContainers;
  private readonly context: HostContext;
  private readonly marks: Marks;
  private readonly tools: CopyTools;
  private readonly mutex = new KeyedMutex();

  private constructor(context: HostContext, marks: Marks, tools: CopyTools) {
    this.tools = tools;
    this.context = context;
    this.marks = marks;
    this.helpers = new HelperContainers(context);
  }

  static async open(context: HostContext, tools: CopyTools = { digestOf, flush }): Promise<Copies> {
    return new Copies(context, await Marks.open(context, 'volume'), tools);
  }

  handlers(): Handler[] {
    return [
      handle(EXAMINE_VOLUME, ({ volume }) => this.examine(volume)),
      handle(SEND_VOLUME, (request, signal) =>
        this.exclusively(request, signal, () =>
          this.read(request, 'compact', signal, async (archive) => {
            await text(await this.context.manager().open('PUT', transferPath(request.transfer), archive, signal));
            return {};
          }),
        ),
      ),
      handle(DIGEST_VOLUME, (request, signal) =>
        this.exclusively(request, signal, () => this.read(request, 'plain', signal, this.tools.digestOf)),
      ),
      handle(RECEIVE_COPY, (request, signal) => this.exclusively(request, signal, () => this.receive(request, signal))),
      handle(FINISH_COPY, (copy, signal) => this.exclusively(copy, signal, () => this.finish(copy, signal))),
      handle(DISCARD_COPY, (copy, signal) => this.exclusively(copy, signal, () => this.discard(copy))),
    ];
  }

  /**
   * Gives each volume's mark, if it has one, and forgets the marks of volumes that are gone. Pass all of the engine's
   * volumes.
   */
  async marksOf(volumes: VolumeInfo[]): Promise<Map<string, VolumeMark | undefined>> {
    const marks = await this.marks.all();
    const found = new Map(volumes.map((volume) => [volume.Name, markOn(volume, marks.get(volume.Name))]));
    for (const name of marks.keys()) if (!found.has(name)) await this.forgetIfGone(name);
    return found;
  }

  /** Removes the mark of a volume that no longer exists, so that a later volume of the same name doesn't inherit it. */
  async forgetIfGone(name: string): Promise<void> {
    if (this.mutex.isBusy(name)) return;
    await this.mutex.take(name, async () => {
      if (!(await this.context.docker().inspectVolume(name))) await this.marks.set(name, undefined);
    });
  }

  /**
   * Throws if a volume is an unfinished copy, or an old copy that a move left behind. The manager places no task on
   * either, and this check holds even if the manager is wrong.
   */
  async guard(names: string[]): Promise<void> {
    if (names.length === 0) return;
    const marks = await this.marks.all();
    const node = this.context.owner.nodeName;
    for (const name of names.filter((each) => marks.has(each))) {
      const volume = await this.context.docker().inspectVolume(name);
      if (!volume && !this.mutex.isBusy(name)) {
        await this.forgetIfGone(name);
        continue;
      }
      const role = (volume ? markOn(volume, marks.get(name)) : marks.get(name))?.role;
      if (role === 'unfinished')
        throw new EngineError('transient', `the volume ${name} on this node is the unfinished copy of a move`);
      if (role === 'original' || role === 'superseded') {
        const wayOut = `"berth volume move ${name} ${node} --use-original" goes back to it`;
        throw new EngineError('transient', `${HELD_FOR_DATA}: ${node} has only an old copy of ${name}; ${wayOut}`);
      }
    }
  }

  /** Discards the unfinished copies that this cluster's moves left. */
  async discardAll(): Promise<void> {
    for (const [volume, mark] of await this.marks.all()) {
      if (mark.role === 'unfinished' && mark.clusterId === this.context.owner.clusterId)
        await this.discard({ volume, copyId: mark.copyId });
    }
  }

  /**
   * Runs one call at a time for each volume. A call that was cut off may still be cleaning up when the manager tries
   * again.
   */
  private exclusively<Result>(
    { volume }: { volume: string },
    signal: AbortSignal,
    work: () => Promise<Result>,
  ): Promise<Result> {
    return this.mutex.take(volume, () => {
      signal.throwIfAborted();
      return work();
    });
  }

  private async examine(name: string): Promise<Examination> {
    const api = this.context.docker();
    const volume = await api.inspectVolume(name);
    const users = await usersOfVolume(api, this.context.owner, name);
    return {
      found: volume && {
        driver: volume.Driver,
        hasOptions: Object.keys(volume.Options ?? {}).length > 0,
        labels: volume.Labels ?? {},
      },
      running: users
        .filter(({ isRunning }) => isRunning)
        .map(({ name, taskId }) => ({ name, isTask: taskId !== undefined })),
      reachesFiles: await reachesFiles(api),
    };
  }

  private async read<Result>(
    { volume: name, method }: Reading,
    form: 'plain' | 'compact',
    signal: AbortSignal,
    use: (archive: Readable) => Promise<Result>,
  ): Promise<Result> {
    const api = this.context.docker();
    const volume = await api.inspectVolume(name);
    if (!volume) throw new Error(`the volume ${name} is gone`);
    return this.helpers.with(name, 'read', (helperId) =>
      ARCHIVERS[method].read({ api, volume, helperId, signal }, form, use),
    );
  }

  private async receive(
    request: Copy & Reading & { transfer: string; labels: Record<string, string> },
    signal: AbortSignal,
  ): Promise<object> {
    const { volume: name, copyId, method, transfer, labels } = request;
    const api = this.context.docker();
    await this.discard(request);
    if (await api.inspectVolume(name)) throw new Error(`it has another volume named ${name}`);
    await this.marks.set(name, { role: 'unfinished', copyId, clusterId: this.context.owner.clusterId });
    await api.createVolume({ Name: name, Driver: 'local', Labels: { ...labels, [COPY_LABEL]: copyId } });
    // Creating also succeeds if someone has just made a volume of that name, so check that this one is the copy.
    const volume = await this.findCopy(request);
    await this.helpers.with(name, 'write', async (helperId) => {
      const archive = await this.context.manager().open('GET', transferPath(transfer), undefined, signal);
      await ARCHIVERS[method].write({ api, volume, helperId, signal }, archive).finally(() => archive.destroy());
    });
    return {};
  }

  /** The volume that this move created. Throws if it is gone, or if another volume has its name. */
  private async findCopy({ volume: name, copyId }: Copy): Promise<VolumeInfo> {
    const volume = await this.context.docker().inspectVolume(name);
    if (volume?.Labels?.[COPY_LABEL] === copyId) return volume;
    throw new Error(volume ? `it has another volume named ${name}` : `the copy of ${name} is gone`);
  }

  private async markOf(name: string): Promise<VolumeMark | undefined> {
    return (await this.marks.all()).get(name);
  }

  /** Makes a verified copy durable, and then lets tasks mount it. */
  private async finish(copy: Copy, signal: AbortSignal): Promise<object> {
    const volume = await this.findCopy(copy);
    await this.tools.flush(volume, signal);
    if ((await this.markOf(copy.volume))?.role === 'unfinished') await this.marks.set(copy.volume, undefined);
    // Flush again: if a power cut brought the mark back after tasks had written, their data could be discarded.
    await this.tools.flush(volume, signal);
    return {};
  }

  /** Whether the volume was left behind by a move or a failover. */
  async isOld(name: string): Promise<boolean> {
    const volume = await this.context.docker().inspectVolume(name);
    const role = volume && markOn(volume, (await this.marks.all()).get(name))?.role;
    return role === 'original' || role === 'superseded';
  }

  restoreMarks(): Promise<void> {
    return this.marks.restoreImages(async (name) => (await this.context.docker().inspectVolume(name)) !== undefined);
  }

  /** For a volume that has been given other data. */
  unmark(name: string): Promise<void> {
    return this.marks.set(name, undefined);
  }

  /** As `mark`, once no other call is at work on the volume. */
  markWhenFree(request: { volume: string; mark: MoveMark }, signal: AbortSignal): Promise<object> {
    return this.exclusively(request, signal, () => this.mark(request));
  }

  /** Marks a volume, unless it already has a later mark. */
  async mark({ volume, mark }: { volume: string; mark: MoveMark }): Promise<object> {
    const found = await this.context.docker().inspectVolume(volume);
    if (found && rankOf(mark) > rankOf(markOn(found, (await this.marks.all()).get(volume))))
      await this.marks.set(volume, { ...mark, identity: identityOf(found) });
    return {};
  }

  /**
   * Deletes an unfinished copy. This is the only place where a volume is deleted without a user's command that names
   * it. Whatever the manager says, it deletes only a copy that the engine itself shows was never finished, and that no
   * container but a helper mounts.
   */
  private async discard({ volume: name, copyId }: Copy): Promise<object> {
    const api = this.context.docker();
    await this.helpers.sweep();
    const [volume, mark] = [await api.inspectVolume(name), await this.markOf(name)];
    const isUnfinished = mark?.role === 'unfinished' && mark.copyId === copyId;
    if (volume?.Labels?.[COPY_LABEL] === copyId) {
      const users = await usersOfVolume(api, this.context.owner, name);
      if (!isUnfinished || users.some((user) => !user.name.startsWith(HELPER_PREFIX))) {
        // Drop the mark, so that the copy stays protected after that container has been removed.
        if (isUnfinished) await this.marks.set(name, undefined);
        throw new Error(`a container may have written to its copy of ${name}, which only "berth volume rm" removes`);
      }
      await api.removeVolume(name);
    }
    if (isUnfinished) await this.marks.set(name, undefined);
    return {};
  }
}
