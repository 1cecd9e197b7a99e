// Answers the manager's request for the node's inventory: its volumes, what is at some paths, and who else writes there.

import { isAnonymous, isLocalVolume } from '../../../shared/model/storage.ts';
import {
  type FoundVolume,
  type InventoryAnswer,
  type InventoryRequest,
  MAX_FOREIGN_WRITERS,
  MAX_INVENTORY_VOLUMES,
  type PathKind,
} from '../../../shared/protocol/volumes.ts';
import type { DockerClient, VolumeInfo } from '../../docker/client.ts';
import type { FoundPath } from '../../util/mount-table.ts';
import type { AnonymousVolumes } from './anonymous.ts';
import type { ComposeProjects } from './compose-projects.ts';
import type { Copies } from './copies.ts';
import type { Disk } from './disk.ts';
import type { DuplicateWriters } from './duplicate-writers.ts';
import type { SeenData } from './seen-data.ts';
import { isTemporaryArea } from './staging/areas.ts';
import type { FolderMarks } from './staging/folder-marks.ts';

interface Sources {
  docker(): DockerClient;
  disk: Disk;
  anonymous: AnonymousVolumes;
  copies: Copies;
  folderMarks: FolderMarks;
  seen: SeenData;
  writers: DuplicateWriters;
  projects: ComposeProjects;
}

const PATH_KINDS: Record<FoundPath['kind'], PathKind> = {
  directory: 'directory',
  empty: 'directory',
  file: 'other',
  special: 'other',
  missing: 'missing',
};
const STACK_LABELS = ['berth.stack', 'com.docker.compose.project', 'com.docker.stack.namespace'];

function foundVolumeOf({ Name: name, Driver: driver, Labels, Options }: VolumeInfo): FoundVolume {
  const stack = STACK_LABELS.map((label) => Labels?.[label]).find(Boolean);
  const isFromCompose = Labels?.['com.docker.compose.project'] !== undefined || undefined;
  return { name, driver, isLocal: isLocalVolume(driver, Options ?? {}), stack: stack?.slice(0, 255), isFromCompose };
}

/**
 * Whether the volume's folder shows its contents. With another driver or with options, the folder is empty whenever
 * nothing mounts it.
 */
function isPlainVolume({ Driver, Options }: VolumeInfo): boolean {
  return Driver === 'local' && Object.keys(Options ?? {}).length === 0;
}

export async function takeInventory(
  { docker, disk, anonymous, copies, folderMarks, seen, writers, projects }: Sources,
  { paths, stack, anonymous: asked = [] }: InventoryRequest,
  signal: AbortSignal,
): Promise<InventoryAnswer> {
  const containers = stack ? await anonymous.noteAll() : [];
  projects.note(containers);
  const [found, foreign, left] = await Promise.all([
    disk.look(paths),
    stack && writers.foreignWriters(new Set([...paths, ...stack.volumes]), containers),
    stack && anonymous.leftBy(stack.name, containers),
    seen.noteNew(),
  ]);
  const all = await docker().listVolumes({}, { signal });
  const marks = await copies.marksOf(all);
  const wanted = new Set([...asked, ...(left ?? []).map(({ volume }) => volume)]);
  const lasting = all.filter((volume) => !isTemporaryArea(volume));
  const named = lasting.filter(({ Name }) => !isAnonymous(Name) || wanted.has(Name) || marks.get(Name));
  // Fail instead of cutting the list short: the manager would take the missing volumes for gone.
  if (named.length > MAX_INVENTORY_VOLUMES) throw new Error(`it has more than ${MAX_INVENTORY_VOLUMES} named volumes`);
  const volumes: InventoryAnswer['volumes'] = [];
  for (const volume of named)
    volumes.push({
      ...foundVolumeOf(volume),
      isEmpty: (isPlainVolume(volume) && (await disk.isEmpty(volume.Mountpoint))) || undefined,
      mark: marks.get(volume.Name),
    });
  return {
    volumes,
    paths: found.map((path) => path && PATH_KINDS[path.kind]),
    emptyPaths: found.flatMap((path, index) => (path?.kind === 'empty' ? [index] : [])),
    storage: await seen.storageOf(paths, found),
    folders: await folderMarks.list(paths),
    writers: foreign?.slice(0, MAX_FOREIGN_WRITERS),
    left: left?.slice(0, MAX_INVENTORY_VOLUMES),
    projects: stack && (await projects.similarTo(stack)),
  };
}
