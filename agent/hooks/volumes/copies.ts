import type { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { type Assignment, HELD_FOR_DATA } from '../../../shared/model/task.ts';
import { COPY_LABEL, type MoveMark, type VolumeMark } from '../../../shared/protocol/volume-marks.ts';
import {
  type CopyMethod,
  DIGEST_VOLUME,
  DISCARD_COPY,
  EXAMINE_VOLUME,
  type Examination,
  MARK_VOLUME,
  RECEIVE_COPY,
  SEAL_COPY,
  SEND_VOLUME,
  transferPath,
} from '../../../shared/protocol/volumes.ts';
import { KeyedMutex } from '../../../shared/util/keyed-mutex.ts';
import type { VolumeInfo } from '../../docker/client.ts';
import { type ContainerView, EngineError } from '../../docker/engine.ts';
import type { HostContext } from '../context.ts';
import { type Handler, handle } from '../task-hook.ts';
import { ARCHIVERS, flush, reachesFiles } from './archives.ts';
import { digestOf } from './digest.ts';
import { usersOfVolume } from './engine-volumes.ts';
import { HELPER_PREFIX, Helpers } from './helper.ts';
import { identityOf, Marks, markOn, rankOf } from './marks.ts';

interface Copy {
  volume: string;
  copyId: string;
}

interface Reading {
  volume: string;
  method: CopyMethod;
}

/** The steps of a move that take real time outside the engine, so that a simulator can supply its own. */
export interface CopyTools {
  digestOf: typeof digestOf;
  flush: typeof flush;
}

/** A node's part in moves: it reads volumes, and writes copies, which nothing may mount until they are sealed. */
export class Copies {
  readonly helpers: Helpers;
  private readonly context: HostContext;
  private readonly marks: Marks;
  private readonly tools: CopyTools;
  private readonly turns = new KeyedMutex();

  private constructor(context: HostContext, marks: Marks, tools: CopyTools) {
    this.tools = tools;
    this.context = context;
    this.marks = marks;
    this.helpers = new Helpers(context);
  }

  static async open(context: HostContext, tools: CopyTools = { digestOf, flush }): Promise<Copies> {
    return new Copies(context, await Marks.open(context), tools);
  }

  handlers(): Handler[] {
    return [
      handle(EXAMINE_VOLUME, ({ volume }) => this.examine(volume)),
      handle(SEND_VOLUME, (request, signal) =>
        this.inTurn(request, signal, () =>
          this.read(request, 'compact', signal, async (archive) => {
            await text(await this.context.manager().open('PUT', transferPath(request.transfer), archive, signal));
            return {};
          }),
        ),
      ),
      handle(DIGEST_VOLUME, (request, signal) =>
        this.inTurn(request, signal, () => this.read(request, 'plain', signal, this.tools.digestOf)),
      ),
      handle(RECEIVE_COPY, (request, signal) => this.inTurn(request, signal, () => this.receive(request, signal))),
      handle(SEAL_COPY, (copy, signal) => this.inTurn(copy, signal, () => this.seal(copy, signal))),
      handle(MARK_VOLUME, (request, signal) => this.inTurn(request, signal, () => this.mark(request))),
      handle(DISCARD_COPY, (copy, signal) => this.inTurn(copy, signal, () => this.discard(copy))),
    ];
  }

  /** Takes all of the engine's volumes, and gives the marks of those that have one. */
  async marksOf(volumes: VolumeInfo[]): Promise<Map<string, VolumeMark | undefined>> {
    const marks = await this.marks.all();
    const found = new Map(volumes.map((volume) => [volume.Name, markOn(volume, marks.get(volume.Name))]));
    for (const name of marks.keys()) if (!found.has(name)) await this.forgetIfGone(name);
    return found;
  }

  /** A later volume of the same name must not inherit the mark. */
  async forgetIfGone(name: string): Promise<void> {
    if (this.turns.isBusy(name)) return;
    await this.turns.take(name, async () => {
      if (!(await this.context.docker().inspectVolume(name))) await this.marks.set(name, undefined);
    });
  }

  /** The manager places no task on an unfinished copy, or on what a move left behind. This holds even if it is wrong. */
  async guard({ container: { mounts = [] } }: Assignment, container?: ContainerView): Promise<void> {
    const named = mounts.flatMap((mount) => (mount.type === 'volume' && mount.source ? [mount.source] : []));
    const names = [...new Set([...named, ...(container?.anonymous ?? []).map(({ name }) => name)])];
    if (names.length === 0) return;
    const marks = await this.marks.all();
    const node = this.context.owner.nodeName;
    for (const name of names.filter((each) => marks.has(each))) {
      const volume = await this.context.docker().inspectVolume(name);
      if (!volume && !this.turns.isBusy(name)) {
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

  /** Those of this cluster's moves. */
  async discardAll(): Promise<void> {
    for (const [volume, mark] of await this.marks.all()) {
      if (mark.role === 'unfinished' && mark.clusterId === this.context.owner.clusterId)
        await this.discard({ volume, copyId: mark.copyId });
    }
  }

  /** A call that was cut off may still be cleaning up when the manager tries again. */
  private inTurn<Result>(
    { volume }: { volume: string },
    signal: AbortSignal,
    work: () => Promise<Result>,
  ): Promise<Result> {
    return this.turns.take(volume, () => {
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

  private async findCopy({ volume: name, copyId }: Copy): Promise<VolumeInfo> {
    const volume = await this.context.docker().inspectVolume(name);
    if (volume?.Labels?.[COPY_LABEL] === copyId) return volume;
    throw new Error(volume ? `it has another volume named ${name}` : `the copy of ${name} is gone`);
  }

  private async markOf(name: string): Promise<VolumeMark | undefined> {
    return (await this.marks.all()).get(name);
  }

  private async seal(copy: Copy, signal: AbortSignal): Promise<object> {
    const volume = await this.findCopy(copy);
    await this.tools.flush(volume, signal);
    if ((await this.markOf(copy.volume))?.role === 'unfinished') await this.marks.set(copy.volume, undefined);
    // A power cut must not bring the mark back once tasks have written.
    await this.tools.flush(volume, signal);
    return {};
  }

  private async mark({ volume, mark }: { volume: string; mark: MoveMark }): Promise<object> {
    const found = await this.context.docker().inspectVolume(volume);
    if (found && rankOf(mark) > rankOf(markOn(found, (await this.marks.all()).get(volume))))
      await this.marks.set(volume, { ...mark, identity: identityOf(found) });
    return {};
  }

  /**
   * The one place where a volume is deleted, or made way for another, without a user's command that names it. Whatever
   * the manager says, it takes only a copy that the engine itself shows was never sealed, and that no container has.
   */
  private async discard({ volume: name, copyId }: Copy): Promise<object> {
    const api = this.context.docker();
    await this.helpers.sweep();
    const [volume, mark] = [await api.inspectVolume(name), await this.markOf(name)];
    const isUnfinished = mark?.role === 'unfinished' && mark.copyId === copyId;
    if (volume?.Labels?.[COPY_LABEL] === copyId) {
      const users = await usersOfVolume(api, this.context.owner, name);
      if (!isUnfinished || users.some((user) => !user.name.startsWith(HELPER_PREFIX))) {
        if (isUnfinished) await this.marks.set(name, undefined);
        throw new Error(`a container may have written to its copy of ${name}, which only "berth volume rm" removes`);
      }
      await api.removeVolume(name);
    }
    if (isUnfinished) await this.marks.set(name, undefined);
    return {};
  }
}
