import { buffer } from 'node:stream/consumers';
import { gunzipSync } from 'node:zlib';
import { extract, pack } from 'tar-stream';
import { digestOf } from '../registry/servers.ts';

export function tarOf(files) {
  const archive = pack();
  for (const [name, body] of Object.entries(files)) {
    if (body.linkname) archive.entry({ name, type: 'symlink', ...body });
    else archive.entry({ name }, body);
  }
  archive.finalize();
  return buffer(archive);
}

/** By name, with compressed layers unpacked. */
export async function filesOf(bytes) {
  const [entries, files] = [extract(), {}];
  entries.end(bytes);
  for await (const entry of entries) {
    const bytes = await buffer(entry);
    files[entry.header.name] = String(bytes[0] === 0x1f ? gunzipSync(bytes) : bytes);
  }
  return files;
}

export const LAYER = `${'a'.repeat(64)}/layer.tar`;

/** As an engine with the classic store saves a tagged image that has one layer twice. */
export function savedImage(layer = 'bytes') {
  const config = JSON.stringify({ rootfs: { diff_ids: [digestOf(layer), digestOf(layer)] } });
  const [id, twin] = [digestOf(config), `${'b'.repeat(64)}/layer.tar`];
  const files = {
    [LAYER]: layer,
    [twin]: { linkname: `../${LAYER}` },
    [`${id.slice(7)}.json`]: config,
    'manifest.json': JSON.stringify([
      { Config: `${id.slice(7)}.json`, RepoTags: ['nginx:latest'], Layers: [LAYER, twin] },
    ]),
    repositories: '{"nginx":{"latest":"a"}}',
  };
  return { id, files };
}

/** As Docker saves an image from version 25, with each file named after its digest. */
export function layeredImage(...layers) {
  const config = JSON.stringify({ rootfs: { diff_ids: layers.map(digestOf) } });
  const nameOf = (body) => `blobs/sha256/${digestOf(body).slice(7)}`;
  const outline = {
    [nameOf(config)]: config,
    'manifest.json': JSON.stringify([{ Config: nameOf(config), Layers: layers.map(nameOf) }]),
  };
  return {
    id: digestOf(config),
    outline,
    files: { ...Object.fromEntries(layers.map((each) => [nameOf(each), each])), ...outline },
  };
}
