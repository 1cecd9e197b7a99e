// Works out which file system a path is on, from the kernel's mount table and /etc/fstab.

import { posix } from 'node:path';
import type { PathStorage } from '../../shared/protocol/volumes.ts';

export interface FileSystem {
  mountPoint: string;
  type: string;
  /** A device, or a file server's export. */
  source: string;
  /** The folder of the file system that is mounted. For a bind mount, this isn't `/`. */
  root: string;
  /** `MAJOR:MINOR` */
  device?: string | undefined;
  /** Set if the mount is shared, or a slave. */
  propagates?: true | undefined;
}

export interface MountTable {
  mounted: FileSystem[];
  /** The mount points that /etc/fstab lists. */
  configured: string[];
}

/**
 * File systems that several hosts can share. Not every FUSE type is one: mergerfs and Unraid's shfs are a host's own
 * disks. Nor are 9p and virtiofs, which differ for each VM.
 */
const NETWORK_TYPE =
  /^(nfs\d?|cifs|smb\w*|ceph|lustre|beegfs|afs|gfs2|ocfs2|davfs|(fuse\.)?glusterfs|fuse\.(sshfs|rclone|s3fs|gcsfuse|juicefs|ceph-fuse|seaweedfs|mfs|moosefs|davfs|nfs))$/;
const KERNEL_TYPE =
  /^(proc|sysfs|devtmpfs|devpts|cgroup2?|mqueue|debugfs|tracefs|securityfs|configfs|bpf|efivarfs|hugetlbfs|nsfs|pstore)$/;
const MEMORY_TYPE = /^(tmpfs|ramfs)$/;
/** The places where the operating system itself mounts a tmpfs. */
const SYSTEM_MOUNT_POINT = /^\/(run|run\/(lock|shm|user\/.*)|tmp|(dev|sys)(\/.*)?)$/;
/** On these file systems, a folder keeps its inode number and birth time from one mount to the next. */
const STABLE_INODE_TYPE = /^(ext[234]|xfs|btrfs|zfs|f2fs|bcachefs)$/;

/** Decodes octal escapes: both mountinfo and fstab write a space as `\040`. */
function unescaped(field = ''): string {
  return field.replace(/\\([0-7]{3})/g, (_match, octal: string) => String.fromCharCode(Number.parseInt(octal, 8)));
}

export function parseMountInfo(text: string): FileSystem[] {
  return text.split('\n').flatMap((line) => {
    const fields = line.split(' ');
    const [type, source] = fields.slice(fields.indexOf('-') + 1);
    if (!type) return [];
    const [, , device, root, mountPoint] = fields.map(unescaped);
    const propagates = fields.slice(6, fields.indexOf('-')).some((tag) => /^(shared|master):/.test(tag)) || undefined;
    return [{ device, root: root ?? '', mountPoint: mountPoint ?? '', type, source: unescaped(source), propagates }];
  });
}

export function parseFstab(text: string): string[] {
  return text.split('\n').flatMap((line) => {
    const [source = '', mountPoint = ''] = line.trim().split(/\s+/);
    return source.startsWith('#') || !mountPoint.startsWith('/') ? [] : [posix.resolve(unescaped(mountPoint))];
  });
}

export function isWithin(folder: string, path: string): boolean {
  return folder === '/' || `${path}/`.startsWith(`${folder}/`);
}

/** Leaves out automount points, which count as not mounted until something is mounted on them. */
function realMounts({ mounted }: MountTable): FileSystem[] {
  return mounted.filter(({ type }) => type !== 'autofs');
}

export function fileSystemOf(table: MountTable, realPath: string): FileSystem | undefined {
  const above = realMounts(table).filter(({ mountPoint }) => isWithin(mountPoint, realPath));
  return above.sort((a, b) => a.mountPoint.length - b.mountPoint.length).at(-1);
}

/**
 * The host paths at which a container's mounted folder is now. The kernel's table follows a renamed folder, whereas
 * Docker keeps the old path.
 */
export function hostPathsOf(table: MountTable, { device, root }: FileSystem): string[] {
  return realMounts(table)
    .filter((each) => each.device === device && isWithin(each.root, root))
    .map((each) => posix.join(each.mountPoint, posix.relative(each.root, root)));
}

export function isMounted(table: MountTable, mountPoint: string): boolean {
  return table.mounted.length === 0 || realMounts(table).some((each) => each.mountPoint === mountPoint);
}

/** Finds a mount point at or above the path that /etc/fstab lists but that has nothing mounted on it. */
export function missingMountAbove(table: MountTable, realPath: string): string | undefined {
  return table.configured.find((point) => point !== '/' && isWithin(point, realPath) && !isMounted(table, point));
}

function backingOf({ type, mountPoint }: FileSystem): PathStorage['backing'] {
  if (MEMORY_TYPE.test(type)) return SYSTEM_MOUNT_POINT.test(mountPoint) ? 'system' : 'memory';
  return KERNEL_TYPE.test(type) ? 'system' : NETWORK_TYPE.test(type) ? 'network' : 'disk';
}

/** The mount points of the disks and network shares inside a folder. Containers' own file systems are left out. */
export function mountPointsBelow(table: MountTable, realPath: string): string[] {
  const isData = (each: FileSystem): boolean =>
    ['disk', 'network'].includes(backingOf(each)) && !/^(overlay|squashfs)$/.test(each.type);
  const below = realMounts(table).filter((each) => each.mountPoint !== realPath && isWithin(realPath, each.mountPoint));
  return [...new Set(below.filter(isData).map(({ mountPoint }) => mountPoint))].sort();
}

export function hasStableInodes(fileSystem: FileSystem | undefined): boolean {
  return STABLE_INODE_TYPE.test(fileSystem?.type ?? '');
}

/** Says what kind of storage an existing path is on. */
export function storageAt(table: MountTable, { kind, realPath }: FoundPath): PathStorage {
  if (kind === 'special') return { backing: 'system' };
  const fileSystem = fileSystemOf(table, realPath);
  const backing = fileSystem ? backingOf(fileSystem) : 'disk';
  const isFile = kind === 'file' || undefined;
  if (!fileSystem || backing !== 'network') return { backing, isFile };
  const { source, root, mountPoint } = fileSystem;
  const exported = source.replace(/^\/\/[^/]*|^.*:/, '');
  return {
    backing,
    isFile,
    share: posix.resolve('/', posix.join(exported, root, posix.relative(mountPoint, realPath))),
  };
}

export interface FoundPath {
  /** `empty` is a folder with no file in or below it. `special` is a socket, a pipe or a device. */
  kind: (typeof KINDS)[number];
  /** The path with symbolic links to folders resolved. */
  realPath: string;
  /** The inode's number and birth time, if they were asked for. */
  inode?: string | undefined;
}

export const KINDS = ['directory', 'empty', 'file', 'special', 'missing'] as const;
