// Shipping images from the local engine to the manager: whether to, and the upload.

import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { type ImageAnswer, MAX_IMAGE_BYTES } from '../../../shared/model/image.ts';
import { isSameRepository } from '../../../shared/model/image-reference.ts';
import { SINCE } from '../../../shared/protocol/gates.ts';
import { InputError, messageOf } from '../../../shared/util/errors.ts';
import { formatBytes } from '../../../shared/util/quantity.ts';
import type { Session } from '../../context.ts';
import { shortList } from '../../output/text.ts';
import type { LocalEngine, LocalImage } from './docker.ts';

export interface Choice {
  /**
   * `shadowed` means that the registry has a different image of that name, which comes first. The manager warns if it
   * uses the registry's.
   */
  use: 'send' | 'shadowed' | 'registry';
  warning?: string;
}

/**
 * Decides whether the local image of this name is sent to the manager. `isInRegistry` is called only if the engine
 * doesn't say where the image came from and the manager couldn't ask the registry.
 */
export async function choose(
  { id, origins }: LocalImage,
  { image, status, digest, olderNodes }: ImageAnswer,
  isInRegistry: () => Promise<boolean>,
): Promise<Choice> {
  const isPulled = origins?.some((origin) => isSameRepository(origin, image));
  if (status === 'found') return { use: isPulled === false && digest !== id ? 'shadowed' : 'registry' };
  if (status === 'unknown' && (isPulled ?? (await isInRegistry()))) return { use: 'registry' };
  if (olderNodes.length === 0) return { use: 'send' };
  const why = `${shortList(olderNodes)} would need agent ${SINCE.imageSupply} to take it`;
  return { use: 'registry', warning: `this machine's ${image} is not sent to the nodes: ${why}` };
}

/** Uploads an image to the manager, unless the manager already has it. */
export async function sendImage(
  { api, output }: Session,
  engine: LocalEngine,
  name: string,
  image: LocalImage,
): Promise<void> {
  const params = { id: image.id };
  if ((await api.call('POST /v1/images/:id/reserve', { params })).stored) return;
  const size = formatBytes(image.sizeBytes);
  if (image.sizeBytes > MAX_IMAGE_BYTES)
    throw new InputError(
      `${name} has ${size}, and the limit is ${formatBytes(MAX_IMAGE_BYTES)}; push it to a registry`,
    );
  output.print([`Sending ${name} (${size}) to the manager`]);
  const save = engine.start(['save', image.id]);
  const closed = Promise.all([text(save.stderr), once(save, 'close')]);
  try {
    // Wait for the first byte before connecting. Docker copies the whole image first, which can take longer than a
    // manager waits on a silent connection.
    await Promise.race([once(save.stdout, 'readable'), closed]);
    await api.upload('PUT /v1/images/:id', { params, body: save.stdout });
  } catch (error) {
    save.kill();
    save.stdout.destroy();
    const [complaint, [code]] = await closed;
    const cause = code === 1 && complaint.trim() ? complaint.trim() : messageOf(error);
    throw new Error(`can't send ${name} to the manager, and nothing was deployed: ${cause}`);
  }
  await closed;
}
