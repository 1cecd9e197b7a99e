import { buffer } from 'node:stream/consumers';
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

export async function filesOf(bytes) {
  const [entries, files] = [extract(), {}];
  entries.end(bytes);
  for await (const entry of entries) files[entry.header.name] = String(await buffer(entry));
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
