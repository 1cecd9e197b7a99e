import { hash } from 'node:crypto';
import { type Disk, NO_FILES } from '../../../agent/hooks/volumes/disk.ts';
import type { FileSystem, FoundPath } from '../../../agent/util/mount-table.ts';
import { shortVolumeName } from '../../../shared/model/storage.ts';
import type { Assignment } from '../../../shared/model/task.ts';
import type { Dice } from '../dice.ts';
import { type Life, Spell, type Time } from './time.ts';

export const DISK = '/mnt/disk';
export const SHARE = '/mnt/nas';
/** The image that has a `VOLUME`, and where. */
export const DATABASE = { image: 'postgres', target: '/var/lib/postgresql/data' };

/** The row that a folder has while it is not a whole copy of one instant. It is copied like any other. */
export const TORN = -1;

const START_TAKES_MS = 600;
const ROOT: FileSystem = { mountPoint: '/', type: 'ext4', source: '/dev/sda1', root: '/' };

/** A volume's files, or a bound folder's. Each write of a container is a row, with a number that no other row has. */
export class Folder {
  readonly rows = new Set<number>();
  readonly watchers = new Set<() => void>();
  /** For messages, such as `a_data on n1`. */
  readonly name: string;
  readonly inode: string;
  /** A pass has written to it, and a power cut would lose some of that. */
  isUnflushed = false;

  constructor(name: string, inode: string) {
    this.name = name;
    this.inode = inode;
  }

  add(row: number): void {
    this.rows.add(row);
    for (const watcher of [...this.watchers]) watcher();
  }

  hasAllOf(other: Folder): boolean {
    return other === this || [...other.rows].every((row) => this.rows.has(row));
  }
}

export interface Volume {
  labels: Record<string, string>;
  createdAtMs: number;
  folder: Folder;
}

/** One mount of a container. */
export interface Attachment {
  type: 'volume' | 'bind';
  source: string;
  target: string;
  writes: boolean;
  /** What the source led to at the container's latest start. A running container keeps it when the disk is unmounted. */
  folder?: Folder;
}

export const mountpointOf = (volume: string): string => `/var/lib/docker/volumes/${volume}/_data`;

/** One host's volumes and file systems: its root, a second disk, and a share that all hosts mount. */
export class Storage {
  readonly volumes = new Map<string, Volume>();
  /** Small files, by path. They are written durably. */
  readonly texts = new Map<string, string>();
  readonly mounts: Record<typeof DISK | typeof SHARE, FileSystem & { folders: Map<string, Folder>; absence: Spell }>;
  private readonly rootFolders = new Map<string, Folder>();
  private readonly host: string;
  private readonly time: Time;
  private readonly dice: Dice;
  private readonly hasFstab: boolean;
  private lastLookAtMs = -Infinity;

  constructor(host: string, parts: { time: Time; dice: Dice; share: Map<string, Folder>; hasFstab: boolean }) {
    const { time } = parts;
    this.host = host;
    this.time = time;
    this.dice = parts.dice;
    this.hasFstab = parts.hasFstab;
    const [disk, share] = [
      { ...ROOT, mountPoint: DISK, source: '/dev/sdb1', folders: new Map() },
      { ...ROOT, mountPoint: SHARE, type: 'nfs4', source: 'nas:/export', folders: parts.share },
    ];
    this.mounts = { [DISK]: { ...disk, absence: new Spell(time) }, [SHARE]: { ...share, absence: new Spell(time) } };
  }

  /** Never in the instant between an agent's look at a folder and the start of its container, which nothing can guard. */
  unmount(mountPoint: keyof Storage['mounts'], forMs: number): void {
    const waitMs = this.lastLookAtMs + START_TAKES_MS - this.time.elapsedMs;
    if (waitMs <= 0) this.mounts[mountPoint].absence.cast(forMs);
    else if (waitMs < forMs) this.time.after(waitMs, () => this.unmount(mountPoint, forMs - waitMs));
  }

  /** Gives the volume of that name, if there is one. */
  createVolume(name: string, labels: Record<string, string> = {}): Volume {
    const volume = this.volumes.get(name) ?? {
      labels,
      createdAtMs: this.time.nowMs,
      folder: new Folder(`${shortVolumeName(name)} on ${this.host}`, this.dice.id()),
    };
    this.volumes.set(name, volume);
    return volume;
  }

  /** Docker makes a folder that is missing, also beneath a mount point that has no disk. */
  createFolder(path: string): Folder {
    const mount = this.mountAt(path);
    const folders = this.foldersAt(path);
    const where = mount?.mountPoint === SHARE ? 'the share' : `${this.host}'s ${mount ? 'second' : 'first'} disk`;
    const folder = folders.get(path) ?? new Folder(`${path} on ${where}`, this.dice.id());
    folders.set(path, folder);
    return folder;
  }

  folderAt(path: string): Folder | undefined {
    const [, volume] = /^\/var\/lib\/docker\/volumes\/([^/]*)\/_data$/.exec(path) ?? [];
    return volume ? this.volumes.get(volume)?.folder : this.foldersAt(path).get(path);
  }

  /** Every volume by its name and every folder by its path, also on a disk that is not mounted. */
  named(): [string, Folder][] {
    const volumes = [...this.volumes].map(([name, { folder }]): [string, Folder] => [name, folder]);
    return [...volumes, ...this.rootFolders, ...this.mounts[DISK].folders];
  }

  /** Gives the folders that were at the path or below it. */
  removeBelow(path: string): Folder[] {
    const isBelow = (other: string): boolean => `${other}/`.startsWith(`${path}/`);
    const folders = this.foldersAt(path);
    const removed = [...folders].filter(([other]) => isBelow(other));
    for (const [other] of removed) folders.delete(other);
    for (const file of this.texts.keys()) if (isBelow(file)) this.texts.delete(file);
    return removed.map(([, folder]) => folder);
  }

  rename(from: string, to: string): void {
    const [folders, folder] = [this.foldersAt(from), this.folderAt(from)];
    if (!folder || this.folderAt(to)?.rows.size) throw new Error(`${from} can't be renamed to ${to}`);
    folders.delete(from);
    folders.set(to, folder);
  }

  /** Writes out the file system that holds the path. */
  flush(path: string): void {
    const volumes = this.mountAt(path) ? [] : [...this.volumes.values()].map(({ folder }) => folder);
    for (const folder of [...volumes, ...this.foldersAt(path).values()]) folder.isUnflushed = false;
  }

  losePower(): void {
    for (const [, folder] of this.named()) {
      if (folder.isUnflushed && folder.rows.size > 0) folder.add(TORN);
      folder.isUnflushed = false;
    }
  }

  /** The mounts of a new container, whose volumes are made if they are missing. */
  attach({ container: { image, mounts = [] } }: Assignment, labels: Record<string, string>): Attachment[] {
    const hasImageVolume = image.startsWith(DATABASE.image) && !mounts.some(({ target }) => target === DATABASE.target);
    const ofImage: typeof mounts = hasImageVolume ? [{ type: 'volume', target: DATABASE.target }] : [];
    return [...mounts, ...ofImage].flatMap((mount) => {
      if (mount.type !== 'volume' && mount.type !== 'bind') return [];
      const { type, target, readOnly, source = hash('sha256', this.dice.id()) } = mount;
      if (type === 'volume') this.createVolume(source, mount.source ? labels : {});
      return { type, source, target, writes: !readOnly };
    });
  }

  open(attachments: Attachment[]): void {
    for (const each of attachments)
      each.folder = each.type === 'bind' ? this.createFolder(each.source) : this.createVolume(each.source).folder;
  }

  /** What one run of the agent sees. */
  client(life: Life): Disk {
    const soon = <Result>(look: () => Result): Promise<Result> => life.sleep(this.dice.between(1, 10)).then(look);
    const found = (path: string): FoundPath => {
      this.lastLookAtMs = this.time.elapsedMs;
      const folder = this.folderAt(path);
      const kind = folder ? (folder.rows.size > 0 ? 'directory' : 'empty') : 'missing';
      return { kind, realPath: path, inode: folder?.inode };
    };
    return {
      look: (paths) => soon(() => paths.map(found)),
      mounts: async () => ({
        mounted: [ROOT, ...Object.values(this.mounts).filter(({ absence }) => !absence.isOn)],
        configured: this.hasFstab ? ['/', DISK, SHARE] : ['/'],
      }),
      mountsOf: async () => [],
      isEmpty: async (path) => this.folderAt(path)?.rows.size === 0,
      list: (path) =>
        soon(() => {
          const size = this.folderAt(path)?.rows.size;
          return size === undefined ? undefined : { digest: size > 0 ? String(size) : NO_FILES, folders: [path] };
        }),
      summarize: (path) => soon(() => ({ digest: String(this.folderAt(path)?.rows.size), changedAtMs: 0 })),
      watch: (path, onChange) => {
        const watcher = (): unknown => life.after(1, onChange);
        const watchers = this.folderAt(path)?.watchers;
        watchers?.add(watcher);
        return () => watchers?.delete(watcher);
      },
    };
  }

  private mountAt(path: string): Storage['mounts'][typeof DISK] | undefined {
    return Object.values(this.mounts).find(({ mountPoint, absence }) => path.startsWith(mountPoint) && !absence.isOn);
  }

  private foldersAt(path: string): Map<string, Folder> {
    return this.mountAt(path)?.folders ?? this.rootFolders;
  }
}
