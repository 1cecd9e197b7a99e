// Uploads an image from the local engine to the manager, layer by layer.

import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { open, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import type { ManagerApi } from '../../../shared/client/api.ts';
import { MAX_IMAGE_BYTES } from '../../../shared/model/image.ts';
import { compressed, DamagedImage, Digester, packOutline, takeApart } from '../../../shared/model/image-archive.ts';
import { InputError, messageOf } from '../../../shared/util/errors.ts';
import { formatBytes, plural } from '../../../shared/util/quantity.ts';
import type { Session } from '../../context.ts';
import type { LocalEngine, LocalImage } from './docker.ts';

/** Sends the layers that the manager lacks, and counts them. */
class LayerSender {
  sentLayers = 0;
  sentBytes = 0;
  private readonly api: ManagerApi;

  constructor(api: ManagerApi) {
    this.api = api;
  }

  async send(layer: AsyncIterable<Buffer>, named: string | undefined): Promise<string> {
    if (named) return this.sendIfLacking(named, () => layer);
    // Before version 25, Docker doesn't name a layer after its digest. So the layer waits in a file until that is known.
    const path = join(tmpdir(), `berth-layer-${randomUUID()}`);
    const file = await open(path, 'wx+', 0o600);
    try {
      // A file with no name goes with the process, however that ends.
      await rm(path);
      const digester = new Digester();
      await writeFile(file, digester.pass(layer));
      return await this.sendIfLacking(digester.digest, () => file.createReadStream({ start: 0 }));
    } finally {
      await file.close();
    }
  }

  private async sendIfLacking(digest: string, read: () => AsyncIterable<Buffer>): Promise<string> {
    const params = { digest };
    if ((await this.api.call('POST /v1/layers/:digest/reserve', { params })).stored) return digest;
    const body = Readable.from(this.counted(compressed(read())), { objectMode: false });
    await this.api.upload('PUT /v1/layers/:digest', { params, body });
    this.sentLayers++;
    return digest;
  }

  private async *counted(bytes: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    for await (const chunk of bytes) {
      this.sentBytes += chunk.length;
      yield chunk;
    }
  }
}

/** Does nothing if the manager already has the image. */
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
  const sender = new LayerSender(api);
  try {
    const saved = save.stdout.iterator({ destroyOnReturn: false });
    const outline = await takeApart(saved, (layer, named) => sender.send(layer, named));
    const [, [code]] = await closed;
    if (code !== 0) throw new DamagedImage('Docker did not write all of it');
    await api.upload('PUT /v1/images/:id', { params, body: await packOutline(outline) });
    const layers = plural(outline.layers.size, 'layer');
    output.print([`Sent ${sender.sentLayers} of ${layers}, in ${formatBytes(sender.sentBytes)}`]);
  } catch (error) {
    save.kill();
    save.stdout.destroy();
    const [complaint, [code]] = await closed;
    // After any other failure, `docker save` complains only that it was cut off.
    const isDockers = error instanceof DamagedImage && code === 1 && complaint.trim();
    const cause = isDockers ? complaint.trim() : messageOf(error);
    throw new Error(`can't send ${name} to the manager, and nothing was deployed: ${cause}`);
  }
}
