import type { AddressInfo } from 'node:net';
import { HUB, type Lab, REGISTRY, REGISTRY_PORT } from '../lab.ts';
import { buildImage, digestOf } from './build.ts';
import type { ImageName } from './recipes.ts';

const MEDIA_TYPES = {
  manifest: 'application/vnd.docker.distribution.manifest.v2+json',
  config: 'application/vnd.docker.container.image.v1+json',
  layer: 'application/vnd.docker.image.rootfs.diff.tar.gzip',
};

export function referenceOf(name: ImageName): string {
  return `${REGISTRY}/${name}:1`;
}

/** Puts a real program's image into a lab's registry. No engine has it until it pulls it. */
export async function pushImage(lab: Lab, name: ImageName): Promise<void> {
  const image = await buildImage(name);
  const relay = await lab.forward(HUB, REGISTRY_PORT);
  const base = `http://127.0.0.1:${(relay.address() as AddressInfo).port}/v2/${name}/`;

  async function send(method: string, url: URL, body?: Buffer | string, type = 'application/octet-stream') {
    const response = await fetch(url, { method, body, headers: { 'content-type': type, connection: 'close' } });
    const text = await response.text();
    if (!response.ok) throw new Error(`the lab's registry refused ${name} with ${response.status}: ${text}`);
    return response;
  }

  async function upload(part: 'config' | 'layer') {
    const [blob, digest] = [image[part], digestOf(image[part])];
    const { headers } = await send('POST', new URL('blobs/uploads/', base));
    const url = new URL(headers.get('location') ?? '', base);
    url.searchParams.set('digest', digest);
    await send('PUT', url, blob);
    return { mediaType: MEDIA_TYPES[part], size: blob.length, digest };
  }

  try {
    const [config, layer] = [await upload('config'), await upload('layer')];
    const manifest = { schemaVersion: 2, mediaType: MEDIA_TYPES.manifest, config, layers: [layer] };
    await send('PUT', new URL('manifests/1', base), JSON.stringify(manifest), MEDIA_TYPES.manifest);
  } finally {
    relay.close();
  }
}
