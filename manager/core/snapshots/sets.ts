// How snapshots are laid out in a restic repository. Each volume or folder is one restic snapshot of one tar file, and tags
// tie those of one instant into a set. Later releases have to read these tags, so they can only be added to.
import { SHA256_DIGEST } from '../../../shared/model/image.ts';
import { isAnonymous } from '../../../shared/model/storage.ts';
import type { Source } from '../../../shared/protocol/staging.ts';
import { groupBy } from '../state/table.ts';

/** Every restic snapshot that Berth makes has this tag. */
export const BERTH_TAG = 'berth';
export const STATE_FILE = 'cluster-state.jsonl.gz';

/** As `restic snapshots --json` prints it. */
export interface ResticSnapshot {
  id: string;
  hostname?: string;
  paths: string[];
  tags?: string[];
}

/** Where a slot mounted a part, or something inside it. A global service's slot is its node's name. */
export interface PartMount {
  stack: string;
  service: string;
  slot: string;
  /** Left out if the slot mounted something inside the part, or only read it. */
  target?: string | undefined;
}

export interface Part {
  source: Source;
  mounts: PartMount[];
}

export interface SavedPart extends Part {
  resticId: string;
  file: string;
}

export interface SetHeading {
  cluster: string;
  /** The run's id, and the set's number in that run. */
  id: string;
  number: number;
  /** Undefined for the cluster's state. */
  node?: string | undefined;
  atMs: number;
  pausedMs: number;
  isManual: boolean;
  /** For the cluster's state: the ids of the shipped images that it needs. */
  images: string[];
}

export interface SnapshotSet extends SetHeading {
  parts: SavedPart[];
}

/** A shipped image is saved once, and kept for as long as a saved state needs it. */
export interface SavedImage {
  cluster: string;
  image: string;
  resticId: string;
  file: string;
}

export interface Contents {
  /** The whole sets, oldest first. */
  sets: SnapshotSet[];
  /** What interrupted runs have left. */
  incomplete: SnapshotSet[];
  images: SavedImage[];
}

/** restic splits a tag at commas, and trims white space. */
function tag(key: string, ...values: (string | number)[]): string {
  const escaped = values.map((value) => String(value).replace(/[%,:"\s\p{Cc}]/gu, encodeURIComponent));
  return `${key}=${escaped.join(':')}`;
}

function valuesOf({ tags = [] }: ResticSnapshot, key: string): string[][] {
  const own = tags.filter((each) => each.startsWith(`${key}=`));
  return own.map((each) =>
    each
      .slice(key.length + 1)
      .split(':')
      .map(decodeURIComponent),
  );
}

export function tagsOfPart(heading: SetHeading, count: number, { source, mounts }: Part): string[] {
  const pairs = (key: string, all: Record<string, string> = {}): string[] =>
    Object.entries(all).map((pair) => tag(key, ...pair));
  const tags = [
    BERTH_TAG,
    tag('cluster', heading.cluster),
    tag('snapshot', heading.id),
    tag('set', heading.number, count),
    tag('time', heading.atMs, heading.pausedMs),
    tag('data', source.name, source.bytes),
    ...mounts.flatMap(({ stack, service, slot, target }) => [
      tag('stack', stack),
      tag('service', service),
      tag('mount', stack, service, slot, target ?? ''),
    ]),
    ...pairs('label', source.labels),
    ...pairs('option', source.options),
    ...heading.images.map((image) => tag('needs', ...image.split(':'))),
    ...(heading.node === undefined ? ['state'] : []),
    ...(heading.isManual ? ['manual'] : []),
    ...(source.isFile ? ['file'] : []),
    ...(source.isReadOnly ? ['read-only'] : []),
  ];
  return [...new Set(tags)];
}

export function tagsOfImage(cluster: string, image: string): string[] {
  return [BERTH_TAG, tag('cluster', cluster), tag('image', ...image.split(':'))];
}

/** A name that people can find in `restic snapshots`. An anonymous volume is named by its service and target. */
export function fileNameOf({ source: { name }, mounts: [mount] }: Part): string {
  const plain = isAnonymous(name) && mount ? `${mount.service}${mount.target ?? ''}` : name;
  return `${plain
    .replace(/[^\w.-]+/g, '-')
    .slice(-200)
    .replace(/^-+/, '')}.tar`;
}

function readPart(snapshot: ResticSnapshot): { set: SnapshotSet; count: number } | SavedImage | undefined {
  const all = (key: string): string[][] => valuesOf(snapshot, key);
  const first = (key: string): string[] => all(key)[0] ?? [];
  const has = (flag: string): boolean => snapshot.tags?.includes(flag) === true;
  const pairs = (key: string): Record<string, string> | undefined =>
    all(key).length > 0 ? Object.fromEntries(all(key)) : undefined;
  const [[cluster], [id], [number, count], [name, bytes]] = [
    first('cluster'),
    first('snapshot'),
    first('set'),
    first('data'),
  ];
  const [atMs = Number.NaN, pausedMs = 0] = first('time').map(Number);
  const place = { resticId: snapshot.id, file: snapshot.paths[0] ?? '' };
  const image = first('image').join(':');
  if (cluster && SHA256_DIGEST.test(image)) return { cluster, image, ...place };
  if (!cluster || !id || !name || Number.isNaN(atMs)) return undefined;
  const source = {
    name,
    bytes: Number(bytes),
    isFile: has('file'),
    isReadOnly: has('read-only') || undefined,
    labels: pairs('label'),
    options: pairs('option'),
  };
  const mounts = all('mount').map(([stack = '', service = '', slot = '', target]) => ({
    ...{ stack, service, slot },
    target: target || undefined,
  }));
  const set = {
    ...{ cluster, id, number: Number(number), atMs, pausedMs, isManual: has('manual') },
    node: has('state') ? undefined : (snapshot.hostname ?? ''),
    images: all('needs').map((values) => values.join(':')),
    parts: [{ source, mounts, ...place }],
  };
  return { set, count: Number(count) };
}

/** Snapshots whose tags are not Berth's, or can't be read, are left out, and so are never touched. */
export function contentsOf(snapshots: ResticSnapshot[]): Contents {
  const read = snapshots.flatMap((snapshot) => {
    try {
      return readPart(snapshot) ?? [];
    } catch {
      return [];
    }
  });
  const contents: Contents = { sets: [], incomplete: [], images: read.filter((each) => 'image' in each) };
  const parts = read.filter((each) => 'set' in each);
  for (const [first, ...rest] of groupBy(parts, ({ set }) => `${set.cluster} ${set.id} ${set.number}`).values()) {
    if (!first) continue;
    const set = { ...first.set, parts: [first, ...rest].flatMap((each) => each.set.parts) };
    const isWhole = new Set(set.parts.map(({ source }) => source.name)).size === first.count;
    (isWhole ? contents.sets : contents.incomplete).push(set);
  }
  contents.sets.sort((a, b) => a.atMs - b.atMs);
  return contents;
}

export function mountsIn({ parts }: { parts: Part[] }): PartMount[] {
  return parts.flatMap(({ mounts }) => mounts);
}

export function servicesSavedIn(set: { parts: Part[] }): string[] {
  return [...new Set(mountsIn(set).map(({ service }) => service))].sort();
}

/** By slot, as `SERVICE/SLOT`: the sets that have its data, in the order given. */
export function setsBySlot(sets: SnapshotSet[], isWanted: (mount: PartMount) => boolean): Map<string, SnapshotSet[]> {
  const bySlot = new Map<string, SnapshotSet[]>();
  for (const set of sets) {
    const keys = mountsIn(set).flatMap((mount) => (isWanted(mount) ? `${mount.service}/${mount.slot}` : []));
    for (const key of new Set(keys)) bySlot.set(key, [...(bySlot.get(key) ?? []), set]);
  }
  return bySlot;
}

/** The sets that `--at` allows. An id is a run's, or restic's own for any part of that run. */
export function setsAt(sets: SnapshotSet[], { id, atMs }: { id?: string | undefined; atMs?: number | undefined }) {
  const named = id && sets.find((set) => set.id === id || set.parts.some(({ resticId }) => resticId.startsWith(id)));
  if (id !== undefined) return sets.filter((set) => named && set.id === named.id);
  // Times are shown in whole seconds, and one that is typed as it was shown has to mean that snapshot.
  const limitMs = atMs === undefined ? Infinity : atMs % 1000 === 0 ? atMs + 999 : atMs;
  return sets.filter((set) => set.atMs <= limitMs);
}
