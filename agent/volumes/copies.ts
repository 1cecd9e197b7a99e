import type { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { z } from 'zod';
import type { Assignment } from '../../shared/model/task.ts';
import {
  type CopyMethod,
  DIGEST_VOLUME,
  DISCARD_COPY,
  EXAMINE_VOLUME,
  type Examination,
  RECEIVE_COPY,
  SEAL_COPY,
  SEND_VOLUME,
  transferPath,
} from '../../shared/volumes.ts';
import type { HostContext } from '../facilities/context.ts';
import { type Handler, handle } from '../facilities/facility.ts';
import { Holdings } from '../facilities/holdings.ts';
import { EngineError } from '../runtime/engine.ts';
import { Turns } from '../turns.ts';
import { ARCHIVERS, flush, reachesFiles } from './archives.ts';
import { digestOf } from './digest.ts';
import { deleteVolume, type EngineVolume, findVolume, usersOfVolume } from './engine-volumes.ts';
import { Helpers } from './helper.ts';

const FILE = 'unfinished-copies.json';
const COPY_LABEL = 'berth.copy';

const Copy = z.object({ volume: z.string(), copyId: z.string() });
type Copy = z.infer<typeof Copy>;

interface Reading {
  volume: string;
  method: CopyMethod;
}

function keyOf({ volume, copyId }: Copy): string {
  return `${copyId}/${volume}`;
}

/** A node's part in moves: it reads volumes, and writes copies, which nothing may mount until they are sealed. */
export class Copies {
  readonly helpers: Helpers;
  private readonly context: HostContext;
  /** A volume's labels can't change, so they can't say that a copy is finished. */
  private readonly unfinished: Holdings<Copy>;
  private readonly turns = new Turns();

  private constructor(context: HostContext, unfinished: Holdings<Copy>) {
    this.context = context;
    this.unfinished = unfinished;
    this.helpers = new Helpers(context);
  }

  static async open(context: HostContext): Promise<Copies> {
    return new Copies(context, await Holdings.open(context.state, FILE, Copy));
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
        this.inTurn(request, signal, () => this.read(request, 'plain', signal, digestOf)),
      ),
      handle(RECEIVE_COPY, (request, signal) => this.inTurn(request, signal, () => this.receive(request, signal))),
      handle(SEAL_COPY, (copy, signal) => this.inTurn(copy, signal, () => this.seal(copy, signal))),
      handle(DISCARD_COPY, (copy, signal) => this.inTurn(copy, signal, () => this.discard(copy))),
    ];
  }

  isUnfinished({ Name, Labels }: EngineVolume): boolean {
    return this.unfinished.all.has(keyOf({ volume: Name, copyId: Labels?.[COPY_LABEL] ?? '' }));
  }

  /** The manager places no task on such a copy. This holds even if it is wrong. */
  async guard({ container: { mounts = [] } }: Assignment): Promise<void> {
    for (const { volume } of this.unfinished.all.values()) {
      if (!mounts.some((mount) => mount.type === 'volume' && mount.source === volume)) continue;
      const found = await findVolume(this.context.docker(), volume);
      if (this.turns.isBusy(volume) || (found && this.isUnfinished(found)))
        throw new EngineError('transient', `the volume ${volume} on this node is the unfinished copy of a move`);
    }
  }

  async discardAll(): Promise<void> {
    for (const copy of this.unfinished.all.values()) await this.discard(copy);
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
    const volume = await findVolume(api, name);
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
    const volume = await findVolume(api, name);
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
    await this.unfinished.save(keyOf(request), { volume: name, copyId });
    // The engine answers with the volume that is there, if one is.
    const body = { Name: name, Driver: 'local', Labels: { ...labels, [COPY_LABEL]: copyId } };
    const volume = await api.call<EngineVolume>({ method: 'POST', path: '/volumes/create', body });
    await this.findCopy(request);
    await this.helpers.with(name, 'write', async (helperId) => {
      const archive = await this.context.manager().open('GET', transferPath(transfer), undefined, signal);
      await ARCHIVERS[method].write({ api, volume, helperId, signal }, archive).finally(() => archive.destroy());
    });
    return {};
  }

  private async findCopy({ volume: name, copyId }: Copy): Promise<EngineVolume> {
    const volume = await findVolume(this.context.docker(), name);
    if (volume?.Labels?.[COPY_LABEL] === copyId) return volume;
    throw new Error(volume ? `it has another volume named ${name}` : `the copy of ${name} is gone`);
  }

  private async seal(copy: Copy, signal: AbortSignal): Promise<object> {
    await flush(await this.findCopy(copy), signal);
    return this.forget(copy);
  }

  private async discard(copy: Copy): Promise<object> {
    const api = this.context.docker();
    await this.helpers.sweep();
    const found = await findVolume(api, copy.volume);
    if (found?.Labels?.[COPY_LABEL] === copy.copyId) await deleteVolume(api, copy.volume);
    return this.forget(copy);
  }

  private async forget(copy: Copy): Promise<object> {
    if (this.unfinished.all.has(keyOf(copy))) await this.unfinished.save(keyOf(copy), undefined);
    return {};
  }
}
