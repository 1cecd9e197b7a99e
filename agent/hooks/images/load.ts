import { Readable } from 'node:stream';
import { shippedTag } from '../../../shared/model/image.ts';
import { messageOf, Refusal } from '../../../shared/util/errors.ts';
import { formatDuration } from '../../../shared/util/quantity.ts';
import { EngineError } from '../../docker/engine.ts';
import { ApiError } from '../../docker/errors.ts';
import { PULL_STALL_MS } from '../../docker/images.ts';
import { redact } from '../../docker/redact.ts';
import type { HostContext } from '../context.ts';
import { removeName } from './engine-images.ts';

/** An engine may send nothing for this long while it unpacks a large image onto a slow SD card. */
const UNPACK_TIMEOUT_MS = 3_600_000;

/**
 * The containerd store reports a failure to unpack as plain text, in a load that otherwise succeeds, and keeps the
 * image.
 */
const UNPACK_FAILURE = /^Error unpacking image \S+: (.+)/m;

/** Streams an image from the manager into the engine, which checks each layer against its digest. */
export async function loadImage(
  context: HostContext,
  image: string,
  id: string,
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
    const bytes = await context.manager().open('GET', `/v1/node/images/${id}`, undefined, signal);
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
