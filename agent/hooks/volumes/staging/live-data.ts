// Finds the node's live data by its name, checks that it is fit to be copied, and finds the containers that write to it.
import { basename, dirname } from 'node:path';
import { HOST_VOLUME_PREFIX, isNeverData, isVolumeName, shortVolumeName } from '../../../../shared/model/storage.ts';
import type { Measured, Source } from '../../../../shared/protocol/staging.ts';
import { messageOf } from '../../../../shared/util/errors.ts';
import type { VolumeInfo } from '../../../docker/client.ts';
import { identityOf } from '../../../docker/labels.ts';
import { nameOf } from '../../../docker/views.ts';
import { isWithin } from '../../../util/mount-table.ts';
import type { HostContext } from '../../context.ts';
import type { Copies } from '../copies.ts';
import type { Disk } from '../disk.ts';
import type { SeenData } from '../seen-data.ts';
import type { Files } from './files.ts';
import type { FolderMarks } from './folder-marks.ts';
import type { Tree } from './trees.ts';

export interface StagingParts {
  context: HostContext;
  files: Files;
  disk: Disk;
  copies: Copies;
  seen: SeenData;
  folderMarks: FolderMarks;
}

/** Where data of some name is on this node, or would be. */
export interface Whereabouts {
  /** Undefined if the name is no volume's, or the node lacks the volume. */
  volume?: VolumeInfo | undefined;
  /** The folder or file on the host, with links resolved. Undefined for a plain volume, which is in Docker's folder. */
  path?: string | undefined;
  /** Undefined for a plain volume that the node lacks. */
  tree?: Tree | undefined;
}

/** A running container that can write to some data. */
export interface Writer {
  containerId: string;
  name: string;
  /** Undefined if the container is not one of this node's tasks. */
  taskId: string | undefined;
}

/** The path that a task's bind of this folder or host volume has. A volume's name is given back as it is. */
export function boundPathOf(context: Pick<HostContext, 'config'>, name: string): string {
  const path = findBoundPath(context, name);
  if (!path) throw new Error(`it doesn't offer the host volume ${name.slice(HOST_VOLUME_PREFIX.length)}`);
  return path;
}

/** As `boundPathOf`, but undefined for a host volume that the node doesn't offer. */
export function findBoundPath({ config }: Pick<HostContext, 'config'>, name: string): string | undefined {
  if (!name.startsWith(HOST_VOLUME_PREFIX)) return name;
  return config().host_volumes?.[name.slice(HOST_VOLUME_PREFIX.length)]?.path;
}

export async function locate(
  { context, disk }: StagingParts,
  { name, isFile, options = {}, exclude }: Omit<Source, 'bytes'>,
): Promise<Whereabouts> {
  const volume = isVolumeName(name) ? await context.docker().inspectVolume(name) : undefined;
  const { device, o = '', ...others } = (volume ? volume.Options : options) ?? {};
  const isBind = device !== undefined && /(^|,)r?bind(,|$)/.test(o);
  if ((volume?.Driver ?? 'local') !== 'local' || (!isBind && (device || Object.keys(others).length > 0)))
    throw new Error(`${name} is a mount of something else, made with a driver or options`);
  const given = isVolumeName(name) ? device : boundPathOf(context, name);
  if (given === undefined) return { volume, tree: volume && { folder: volume.Mountpoint, exclude } };
  const [found] = await disk.look([given]);
  if (!found) throw new Error(`${given} can't be read`);
  const { realPath: path } = found;
  const isOneFile = isFile ?? found.kind === 'file';
  return {
    volume,
    path,
    tree: isOneFile ? { folder: dirname(path), only: basename(path) } : { folder: path, exclude },
  };
}

/** Whether this node's data of that name was left behind by a move or a failover. */
export async function isOldCopy({ copies, folderMarks, context }: StagingParts, name: string): Promise<boolean> {
  return isVolumeName(name) ? copies.isOld(name) : folderMarks.isOld(boundPathOf(context, name));
}

/** The live tree. Throws if the data is gone or stale, since a copy of nothing would push out a good one. */
export async function liveTreeOf(parts: StagingParts, source: Omit<Source, 'bytes'>): Promise<Tree> {
  const { name } = source;
  const { tree } = await locate(parts, source);
  const loss = await parts.seen.lossOf(boundPathOf(parts.context, name));
  if (loss) throw new Error(loss);
  const isThere = tree && (await parts.files.exists(tree.only ? `${tree.folder}/${tree.only}` : tree.folder));
  if (!isThere) throw new Error(`${shortVolumeName(name)} is gone`);
  if (await isOldCopy(parts, name)) throw new Error(`it has only an old copy of ${shortVolumeName(name)}`);
  return tree;
}

/** A container that binds a folder above the data or inside it can write to it too. */
export async function writersOf(parts: StagingParts, sources: Omit<Source, 'bytes'>[]): Promise<Writer[]> {
  const { context, disk } = parts;
  const written = sources.filter(({ isReadOnly }) => !isReadOnly);
  const paths = (await Promise.all(written.map((source) => locate(parts, source)))).flatMap(({ path }) => path ?? []);
  const writers: Writer[] = [];
  for (const info of await context.docker().listContainers({ status: ['running'] })) {
    const mounts = info.Mounts.filter(({ RW }) => RW);
    const bound = mounts.flatMap(({ Name, Source }) => (Name || !Source || isNeverData(Source) ? [] : Source));
    const real = paths.length > 0 ? (await disk.look(bound)).flatMap((found) => found?.realPath ?? []) : [];
    const isWriter =
      mounts.some(({ Name }) => written.some(({ name }) => name === Name)) ||
      real.some((own) => paths.some((path) => isWithin(own, path) || isWithin(path, own)));
    const name = nameOf(info);
    if (isWriter)
      writers.push({ containerId: info.Id, name, taskId: identityOf(name, info.Labels, context.owner)?.taskId });
  }
  return writers;
}

export async function measure(
  parts: StagingParts,
  { limitBytes, ...source }: Omit<Source, 'bytes'> & { limitBytes?: number | undefined },
  signal: AbortSignal,
): Promise<Measured> {
  try {
    const tree = await liveTreeOf(parts, source);
    const { bytes, isLink } = await parts.files.sizeOf(tree, signal, limitBytes);
    if (isLink) throw new Error(`${source.name} is a symbolic link; bind the file that it leads to`);
    const { volume } = await locate(parts, source);
    const foreign = (await writersOf(parts, [source])).filter(({ taskId }) => !taskId);
    return {
      ...source,
      bytes,
      isFile: tree.only !== undefined,
      labels: volume?.Labels ?? undefined,
      options: volume?.Options ?? undefined,
      foreignWriters: foreign.length > 0 ? foreign.map(({ name }) => name) : undefined,
    };
  } catch (error) {
    signal.throwIfAborted();
    return { ...source, bytes: 0, problem: messageOf(error) };
  }
}
