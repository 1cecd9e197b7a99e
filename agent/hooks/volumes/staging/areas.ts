// Staging areas. Each is a Docker volume with a folder for every source. A folder that is on another file system than
// Docker's volumes has its copy beside it, or inside it if it is a mount point, so that a rename can put the copy in place.
import { dirname, join } from 'node:path';
import { z } from 'zod';
import { stagingVolumeOf } from '../../../../shared/model/storage.ts';
import type { Source } from '../../../../shared/protocol/staging.ts';
import { sha256 } from '../../../../shared/util/canonical.ts';
import { formatBytes } from '../../../../shared/util/quantity.ts';
import type { VolumeInfo } from '../../../docker/client.ts';
import { fileSystemOf, missingMountAbove } from '../../../util/mount-table.ts';
import { locate, type StagingParts } from './live-data.ts';

export const OWNER_LABEL = 'berth.staging-owner';
export const KIND_LABEL = 'berth.staging';
export const RECORD_FILE = 'record.json';
/** A copy leaves this much of a disk free, or a twentieth of a small one. */
const RESERVE_BYTES = 2 ** 30;

/**
 * The two folders that a source can have. Passes write to `incoming`. A standby copies that to `kept` afterwards, so that
 * one of the two is always whole.
 */
export type Side = 'incoming' | 'kept';

export const AreaRecord = z.object({
  /** Each source's folder, by the source's name. */
  folders: z.record(z.string(), z.string()).default({}),
  /** A standby's last whole copy. */
  whole: z.object({ side: z.enum(['incoming', 'kept']), asOfMs: z.number(), names: z.array(z.string()) }).optional(),
});

export type AreaRecord = z.infer<typeof AreaRecord>;

/** Whether a volume is a staging area that lasts only for one move or snapshot. */
export function isTemporaryArea({ Labels }: VolumeInfo): boolean {
  return Labels?.[KIND_LABEL] === 'temporary';
}

function ownerOf({ context: { owner } }: StagingParts): string {
  return `${owner.clusterId}/${owner.nodeName}`;
}

export class Area {
  readonly id: string;
  record: AreaRecord;
  private readonly parts: StagingParts;
  private readonly root: string;

  private constructor(parts: StagingParts, id: string, root: string, record: AreaRecord) {
    this.parts = parts;
    this.id = id;
    this.root = root;
    this.record = record;
  }

  static async find(parts: StagingParts, id: string): Promise<Area | undefined> {
    const volume = await parts.context.docker().inspectVolume(stagingVolumeOf(id));
    if (!volume?.Labels?.[KIND_LABEL]) return undefined;
    const text = await parts.files.read(join(volume.Mountpoint, RECORD_FILE));
    return new Area(parts, id, volume.Mountpoint, AreaRecord.parse(JSON.parse(text ?? '{}')));
  }

  static async get(parts: StagingParts, id: string): Promise<Area> {
    const area = await Area.find(parts, id);
    if (!area) throw new Error(`its copy, in the volume ${stagingVolumeOf(id)}, is gone`);
    return area;
  }

  static async create(parts: StagingParts, id: string, isStandby: boolean): Promise<Area> {
    const Labels = { [OWNER_LABEL]: ownerOf(parts), [KIND_LABEL]: isStandby ? 'standby' : 'temporary' };
    await parts.context.docker().createVolume({ Name: stagingVolumeOf(id), Driver: 'local', Labels });
    return Area.get(parts, id);
  }

  /** The ids of this node's temporary areas. */
  static async temporaryIds(parts: StagingParts): Promise<string[]> {
    const volumes = await parts.context.docker().listVolumes({ label: [`${OWNER_LABEL}=${ownerOf(parts)}`] });
    const own = volumes.filter((volume) => isTemporaryArea(volume) && volume.Labels?.[OWNER_LABEL] === ownerOf(parts));
    return own.map(({ Name }) => Name.slice(stagingVolumeOf('').length));
  }

  hasWholeCopy(sources: Source[], notBeforeMs: number): boolean {
    const { whole } = this.record;
    return (
      whole !== undefined && whole.asOfMs >= notBeforeMs && sources.every(({ name }) => whole.names.includes(name))
    );
  }

  folderOf(name: string, side: Side = 'incoming'): string {
    const folder = this.record.folders[name];
    if (folder === undefined) throw new Error(`it has no copy of ${name}`);
    return join(folder, side);
  }

  async save(change: Partial<AreaRecord>): Promise<void> {
    const record = { ...this.record, ...change };
    if (JSON.stringify(record) !== JSON.stringify(this.record))
      await this.parts.files.write(join(this.root, RECORD_FILE), JSON.stringify(record));
    this.record = record;
  }

  /** Gives each source its folder, and removes the folders of earlier sources that no whole copy needs. */
  async addFolders(sources: Source[]): Promise<void> {
    const { files } = this.parts;
    const needed = new Set([...sources.map(({ name }) => name), ...(this.record.whole?.names ?? [])]);
    const folders: AreaRecord['folders'] = {};
    for (const [name, folder] of Object.entries(this.record.folders)) {
      if (needed.has(name)) folders[name] = folder;
      else await files.remove(folder);
    }
    for (const source of sources) {
      // This also fails if the source's disk is no longer mounted, where the copy would fill the disk beneath.
      const folder = await this.chooseFolder(source);
      if ((folders[source.name] ?? folder) !== folder)
        throw new Error(`the disk that holds ${source.name} is not mounted as it was`);
      folders[source.name] = folder;
    }
    await this.save({ folders });
    for (const { name } of sources) {
      const folder = this.folderOf(name);
      await files.makeFolder(dirname(dirname(folder)));
      await files.makeFolder(folder, 0o700);
    }
  }

  /**
   * Throws unless the disks have room for the rest of each source on these sides. `isLocal` says that the first side is
   * copied from this node. A copy within a file system takes no room if that has reflinks.
   */
  async checkRoom(sources: Source[], sides: Side[], isLocal: boolean, signal: AbortSignal): Promise<void> {
    const { files, disk } = this.parts;
    const table = await disk.mounts();
    const needs = new Map<string, number>();
    for (const { name, bytes } of sources) {
      const folder = dirname(this.folderOf(name));
      const { freeBytes, totalBytes, hasReflinks } = await files.roomIn(folder);
      const { mountPoint = '/' } = fileSystemOf(table, folder) ?? {};
      let needed = needs.get(mountPoint) ?? 0;
      for (const side of hasReflinks ? sides.slice(0, isLocal ? 0 : 1) : sides)
        needed += Math.max(0, bytes - (await files.sizeOf({ folder: this.folderOf(name, side) }, signal)).bytes);
      needs.set(mountPoint, needed);
      const reserve = Math.min(RESERVE_BYTES, totalBytes / 20);
      if (needed > 0 && needed + reserve > freeBytes)
        throw new Error(
          `a copy needs ${formatBytes(needed)} on the disk at ${mountPoint}, which has ${formatBytes(freeBytes)} free and must keep ${formatBytes(reserve)}`,
        );
    }
  }

  async remove(): Promise<void> {
    await this.save({ whole: undefined });
    for (const folder of Object.values(this.record.folders)) await this.parts.files.remove(folder);
    await this.parts.context.docker().removeVolume(stagingVolumeOf(this.id));
  }

  private async chooseFolder(source: Source): Promise<string> {
    const key = sha256(source.name).slice(0, 12);
    const { path } = await locate(this.parts, source);
    if (path === undefined) return join(this.root, key);
    const table = await this.parts.disk.mounts();
    const unmounted = missingMountAbove(table, path);
    if (unmounted) throw new Error(`the disk that holds ${path} is not mounted at ${unmounted}`);
    const fileSystem = fileSystemOf(table, path);
    if (fileSystem === fileSystemOf(table, this.root)) return join(this.root, key);
    return join(fileSystem?.mountPoint === path ? path : dirname(path), `.berth-staging-${this.id}-${key}`);
  }
}
