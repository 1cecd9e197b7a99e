import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { MAX_IMAGE_BYTES } from '../../../shared/model/image.ts';
import { InputError, messageOf } from '../../../shared/util/errors.ts';
import { formatBytes } from '../../../shared/util/quantity.ts';
import type { Session } from '../rollout.ts';
import type { LocalEngine, LocalImage } from './docker.ts';

/** Gives the manager an image, unless it has it. */
export async function sendImage(
  { cluster, output }: Session,
  engine: LocalEngine,
  name: string,
  image: LocalImage,
): Promise<void> {
  const path = `/v1/images/${image.id}`;
  if ((await cluster.call<{ stored: boolean }>('POST', `${path}/reserve`)).stored) return;
  const size = formatBytes(image.sizeBytes);
  if (image.sizeBytes > MAX_IMAGE_BYTES)
    throw new InputError(
      `${name} has ${size}, and the limit is ${formatBytes(MAX_IMAGE_BYTES)}; push it to a registry`,
    );
  output.say([`Sending ${name} (${size}) to the manager`]);
  const save = engine.start(['save', image.id]);
  const closed = Promise.all([text(save.stderr), once(save, 'close')]);
  try {
    // An engine copies the whole image before its first byte, for longer than a manager waits on a silent connection.
    await Promise.race([once(save.stdout, 'readable'), closed]);
    await cluster.send(path, save.stdout);
  } catch (error) {
    save.kill();
    save.stdout.destroy();
    const [complaint, [code]] = await closed;
    const cause = code === 1 && complaint.trim() ? complaint.trim() : messageOf(error);
    throw new Error(`can't send ${name} to the manager, and nothing was deployed: ${cause}`);
  }
  await closed;
}
