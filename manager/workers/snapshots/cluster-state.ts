// The cluster's own state and its shipped images in the repository: saving them, and reading them back on a new machine.
import { createWriteStream } from 'node:fs';
import { mkdir, rename } from 'node:fs/promises';
import { dirname } from 'node:path';
import { PassThrough, Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { finished } from 'node:stream/promises';
import { InputError } from '../../../shared/util/errors.ts';
import { namedImages } from '../../core/images/uses.ts';
import {
  type Contents,
  type SavedImage,
  type SnapshotSet,
  STATE_FILE,
  setsAt,
  tagsOfImage,
  tagsOfPart,
} from '../../core/snapshots/sets.ts';
import { CLUSTER_STATE } from '../../core/state/snapshots.ts';
import type { Restic } from './restic.ts';
import { beginStep, despiteLocks, type Run, type RunParts } from './runs.ts';

const HOST = 'manager';

/** The images go first, so that a state in the repository never lacks one. */
export async function saveClusterState(parts: RunParts, run: Run, contents: Contents): Promise<SnapshotSet> {
  const { loop, clock, imageStore, state } = parts;
  const { restic, signal } = run;
  const cluster = state.cluster.id;
  beginStep(run, `Saving ${CLUSTER_STATE}`);
  const [atMs, content] = [clock.nowMs(), await parts.takeBackup()];
  const images = [...(await loop.read(namedImages))].filter((id) => imageStore.has(id));
  for (const image of images) {
    if (contents.images.some((saved) => saved.cluster === cluster && saved.image === image)) continue;
    const upload = { file: `image-${image.slice(7, 19)}.tar`, host: HOST, tags: tagsOfImage(cluster, image) };
    await despiteLocks(clock, run, async () => {
      const stream = await imageStore.read(image);
      await restic.save({ ...upload, stream }, signal).finally(() => stream.destroy());
    });
  }
  const heading = { cluster, id: run.view.id, number: 0, atMs, pausedMs: 0, isManual: run.actor !== undefined, images };
  const part = { source: { name: 'state', bytes: content.length }, mounts: [] };
  const upload = { file: STATE_FILE, host: HOST, tags: tagsOfPart(heading, 1, part) };
  const resticId = await despiteLocks(clock, run, () =>
    restic.save({ ...upload, stream: Readable.from(content) }, signal),
  );
  return { ...heading, parts: [{ ...part, resticId, file: `/${STATE_FILE}` }] };
}

/** Gives the content of a backup, and the images that go with it. */
export async function readClusterState(
  restic: Restic,
  at: Parameters<typeof setsAt>[1],
  signal: AbortSignal,
): Promise<{ content: Buffer; images: SavedImage[] }> {
  const contents = await restic.contents(signal);
  const states = setsAt(contents.sets, at).filter(({ node }) => node === undefined);
  const [set, ...others] = new Map(states.map((each) => [each.cluster, each])).values();
  const [part] = set?.parts ?? [];
  if (!set || !part) throw new InputError(`${restic.shown} has no such snapshot of a cluster's state`);
  if (others.length > 0) {
    const choices = [set, ...others].map(
      ({ id, cluster, atMs }) => `--at ${id} (${cluster}, ${new Date(atMs).toISOString()})`,
    );
    throw new InputError(`${restic.shown} has the states of several clusters; choose one with ${choices.join(' or ')}`);
  }
  const stream = new PassThrough();
  const [content] = await Promise.all([buffer(stream), restic.dump(part, stream, signal)]);
  const images = contents.images.filter(({ cluster, image }) => cluster === set.cluster && set.images.includes(image));
  return { content, images };
}

export async function fetchImage(restic: Restic, image: SavedImage, path: string, signal: AbortSignal): Promise<void> {
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  const file = createWriteStream(`${path}.part`, { mode: 0o600, flush: true });
  await Promise.all([restic.dump(image, file, signal), finished(file)]);
  await rename(`${path}.part`, path);
}
