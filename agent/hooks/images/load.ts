import { Readable } from 'node:stream';
import { json } from 'node:stream/consumers';
import { z } from 'zod';
import { withQuery } from '../../../shared/client/api.ts';
import { shippedTag } from '../../../shared/model/image.ts';
import { messageOf, Refusal } from '../../../shared/util/errors.ts';
import { formatDuration } from '../../../shared/util/quantity.ts';
import type { DockerClient, Filters } from '../../docker/client.ts';
import { EngineError } from '../../docker/engine.ts';
import { ApiError } from '../../docker/errors.ts';
import { PULL_STALL_MS } from '../../docker/images.ts';
import { redact } from '../../docker/redact.ts';
import { hasContainerdStore } from '../../docker/storage.ts';
import type { HostContext } from '../context.ts';
import { removeName } from './engine-images.ts';

const Layers = z.object({ diffIds: z.array(z.string()) });

/** An engine may send nothing for this long while it unpacks a large image onto a slow SD card. */
const UNPACK_TIMEOUT_MS = 3_600_000;

/**
 * The containerd store reports a failure to unpack as plain text, in a load that otherwise succeeds, and keeps the
 * image.
 */
const UNPACK_FAILURE = /^Error unpacking image \S+: (.+)/m;

/**
 * How many of an image's layers, from the lowest up, the engine has as the lowest layers of another image. The
 * containerd store also needs a layer's compressed form to be the manager's, which only a shipped image's can be.
 */
async function layersHeld(
  { docker, manager }: HostContext,
  id: string,
  isContainerd: boolean,
  signal: AbortSignal,
): Promise<number> {
  const api = docker();
  const limited = AbortSignal.any([signal, AbortSignal.timeout(PULL_STALL_MS)]);
  const { diffIds } = Layers.parse(
    await json(await manager().open('GET', `/v1/node/images/${id}/layers`, undefined, limited)),
  );
  const filters: Filters = isContainerd ? { reference: [shippedTag('*')] } : {};
  let most = 0;
  for (const { Id } of diffIds.length > 0 ? await api.listImages({ filters }) : []) {
    const held = (await api.inspectImage(Id))?.RootFS.Layers ?? [];
    const differsAt = diffIds.findIndex((diffId, index) => held[index] !== diffId);
    most = Math.max(most, differsAt < 0 ? diffIds.length : differsAt);
  }
  return most;
}

/** The containerd store takes an image though it lacks a layer's compressed form, and can't run or save it then. */
async function isWhole(api: DockerClient, id: string): Promise<boolean> {
  const [image] = await api.listImages({ manifests: true, filters: { reference: [shippedTag(id)] } });
  return image?.Manifests?.some(({ Available }) => Available) === true;
}

/** Fetches a shipped image from the manager, without the layers that the engine has. */
export async function loadImage(context: HostContext, image: string, id: string, signal: AbortSignal): Promise<void> {
  const isContainerd = hasContainerdStore(await context.docker().info());
  // Whatever keeps the layers from being counted is reported by the load, if it fails too.
  const skip = await layersHeld(context, id, isContainerd, signal).catch(() => 0);
  if (skip > 0) {
    const isLoaded = await load(context, { image, id, skip }, signal).then(
      () => !isContainerd || isWhole(context.docker(), id),
      // Someone may have removed the other image meanwhile.
      (error: unknown) => (error instanceof EngineError && error.kind === 'refused' ? false : Promise.reject(error)),
    );
    if (isLoaded) return;
    await removeName(context.docker(), shippedTag(id));
  }
  await load(context, { image, id, skip: 0 }, signal);
}

/** Streams an archive from the manager into the engine, which checks each layer against its digest. */
async function load(
  context: HostContext,
  { image, id, skip }: { image: string; id: string; skip: number },
  abandoned: AbortSignal,
): Promise<void> {
  const { clock } = context;
  const api = context.docker();
  const ended = new AbortController();
  const signal = AbortSignal.any([abandoned, ended.signal]);
  const cutOff = (cause: string): void =>
    ended.abort(new EngineError('transient', `image ${image} can't be fetched from the manager: ${cause}`));
  let cancelWatch = (): void => undefined;
  const watch = (ms: number): void => {
    cancelWatch();
    if (!signal.aborted) cancelWatch = clock.after(ms, () => cutOff(`no progress for ${formatDuration(ms)}`));
  };
  async function* watched(bytes: Readable): AsyncGenerator<Buffer> {
    try {
      for await (const chunk of bytes) {
        watch(PULL_STALL_MS);
        yield chunk;
      }
      watch(UNPACK_TIMEOUT_MS);
    } catch (error) {
      cutOff(messageOf(error));
    }
  }
  try {
    watch(PULL_STALL_MS);
    const bytes = await context
      .manager()
      .open('GET', withQuery(`/v1/node/images/${id}`, { skip: skip || undefined }), undefined, signal);
    const archive = Readable.from(watched(bytes), { objectMode: false });
    const answer = await api.loadImage(archive, { signal, timeoutMs: Infinity });
    for await (const { errorDetail, error, stream = '' } of answer) {
      const [, notUnpacked] = UNPACK_FAILURE.exec(stream) ?? [];
      // If the broken image stayed, it would pass for one that the node has, and would never be collected.
      if (notUnpacked) await removeName(api, shippedTag(id)).catch(() => undefined);
      const failure = errorDetail?.message ?? error ?? notUnpacked;
      if (failure) throw new ApiError(500, failure);
    }
  } catch (error) {
    if (ended.signal.aborted) throw ended.signal.reason;
    if (error instanceof EngineError) throw error;
    if (error instanceof ApiError)
      throw new EngineError('refused', `image ${image} can't be loaded (${redact(error.message, {})})`);
    const kind = error instanceof Refusal && error.code === 'not-found' ? 'refused' : 'transient';
    throw new EngineError(kind, `image ${image} can't be fetched from the manager: ${messageOf(error)}`);
  } finally {
    cancelWatch();
    ended.abort();
  }
}
