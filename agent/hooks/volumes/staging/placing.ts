// Puts a staged copy in the place of the node's data, by renames. What was there is set aside, and never deleted. Each step
// is noted first and can be repeated, so a placing that a crash has cut off is finished later, and no task starts meanwhile.
import { z } from 'zod';
import { HELD_FOR_DATA, isVolumeName, shortVolumeName } from '../../../../shared/model/storage.ts';
import type { Assignment } from '../../../../shared/model/task.ts';
import { type Replaces, Source } from '../../../../shared/protocol/staging.ts';
import { COPY_LABEL } from '../../../../shared/protocol/volume-marks.ts';
import { EngineError } from '../../../docker/engine.ts';
import { fileSystemOf, isWithin, mountPointsBelow } from '../../../util/mount-table.ts';
import { PersistentMap } from '../../../util/persistent-map.ts';
import { Area } from './areas.ts';
import { boundPathOf, isOldCopy, locate, type StagingParts, writersOf } from './live-data.ts';

const FILE = 'placed-copies.json';

const Placing = z.object({
  moveId: z.string(),
  side: z.enum(['incoming', 'kept']),
  step: z.enum(['setting-aside', 'moving-in', 'done']),
  /** `keptAs` is the volume or path that takes what was there. */
  sources: z.array(Source.extend({ keptAs: z.string().optional() })),
});

type Placing = z.infer<typeof Placing>;
type Placed = Placing['sources'][number];

export interface PlaceRequest {
  stagingId: string;
  moveId: string;
  sources: Source[];
  replaces: Replaces;
  asOfMs?: number | undefined;
}

export class Placer {
  private readonly parts: StagingParts;
  /** By staging area. */
  private readonly saved: PersistentMap<Placing>;

  private constructor(parts: StagingParts, saved: PersistentMap<Placing>) {
    this.parts = parts;
    this.saved = saved;
  }

  static async open(parts: StagingParts): Promise<Placer> {
    return new Placer(parts, await PersistentMap.open(parts.context.state, FILE, Placing));
  }

  /** The staging areas whose copy is half placed. */
  unfinishedIds(): string[] {
    return [...this.saved.all].flatMap(([id, { step }]) => (step === 'done' ? [] : id));
  }

  /** Throws if the task mounts data that is half placed. */
  guard({ container: { mounts = [] } }: Assignment): void {
    const names = this.unfinishedIds()
      .flatMap((id) => this.saved.all.get(id)?.sources ?? [])
      .map(({ name }) => name);
    const isMounted = (name: string): boolean =>
      mounts.some((mount) =>
        isVolumeName(name)
          ? mount.type === 'volume' && mount.source === name
          : mount.type === 'bind' && isWithin(boundPathOf(this.parts.context, name), mount.source),
      );
    const name = names.find(isMounted);
    if (name)
      throw new EngineError('held', `${HELD_FOR_DATA}: a copy of ${shortVolumeName(name)} is being put in place`);
  }

  /** Gives the sources that would be placed, each with a name for what it replaces. Throws if one may not be placed. */
  async check(sources: Source[], replaces: Replaces): Promise<Placed[]> {
    const { files, disk, context } = this.parts;
    const table = await disk.mounts();
    const time = new Date(context.clock.nowMs()).toISOString().replace(/[-:]|\.\d+/g, '');
    const placed: Placed[] = [];
    for (const source of sources) {
      const { name, isReadOnly } = source;
      const { tree, path } = await locate(this.parts, { ...source, exclude: undefined });
      const hasFiles = tree !== undefined && (await files.sizeOf(tree)).hasFiles;
      if (hasFiles && isReadOnly) continue;
      const isOld = hasFiles && (await isOldCopy(this.parts, name));
      if (hasFiles && replaces !== 'anything' && !(replaces === 'old-copy' && isOld)) {
        const what = isOld ? 'still has the files that an earlier move left in' : 'has other files in';
        throw new Error(`it ${what} ${shortVolumeName(name)}, which Berth never overwrites; move or remove them`);
      }
      const [below] = path === undefined ? [] : mountPointsBelow(table, path);
      if (below) throw new Error(`another disk is mounted at ${below}, inside ${name}`);
      const isMountPoint = path !== undefined && fileSystemOf(table, path)?.mountPoint === path;
      const beside =
        path === undefined
          ? `${shortVolumeName(name).slice(0, 200)}-superseded-`
          : isMountPoint
            ? `${path}/.berth-superseded-`
            : `${path}.superseded-`;
      let keptAs = `${beside}${time}`;
      for (let count = 2; hasFiles && (await this.isTaken(keptAs)); count++) keptAs = `${beside}${time}-${count}`;
      placed.push(hasFiles ? { ...source, keptAs } : source);
    }
    return placed;
  }

  async place({
    stagingId,
    moveId,
    sources,
    replaces,
    asOfMs,
  }: PlaceRequest): Promise<{ name: string; keptAs: string }[]> {
    await this.finish(stagingId);
    if (this.saved.all.get(stagingId)?.moveId !== moveId) {
      const area = await Area.get(this.parts, stagingId);
      const { whole } = area.record;
      if (asOfMs !== undefined && !area.hasWholeCopy(sources, asOfMs))
        throw new Error('it no longer has that copy whole');
      const side = asOfMs === undefined ? 'incoming' : (whole?.side ?? 'incoming');
      const placed = await this.check(sources, replaces);
      for (const { name } of placed)
        if (!(await this.parts.files.exists(area.folderOf(name, side)))) throw new Error(`its copy of ${name} is gone`);
      const [writer] = await writersOf(
        this.parts,
        placed.filter(({ keptAs }) => keptAs),
      );
      if (writer) throw new Error(`the running container ${writer.name} writes to the data that would be replaced`);
      for (const { name } of placed) await this.parts.files.flush(area.folderOf(name, side));
      await this.saved.save(stagingId, { moveId, side, step: 'setting-aside', sources: placed });
      await this.finish(stagingId);
    }
    return (this.saved.all.get(stagingId)?.sources ?? []).flatMap(({ name, keptAs }) =>
      keptAs ? { name, keptAs } : [],
    );
  }

  /** Takes the steps that are left of a placing, if it has any. */
  async finish(stagingId: string): Promise<void> {
    const placing = this.saved.all.get(stagingId);
    if (!placing || placing.step === 'done') return;
    const area = await Area.get(this.parts, stagingId);
    await area.save({ whole: undefined });
    if (placing.step === 'setting-aside') {
      for (const source of placing.sources) await this.setAside(source);
      await this.saved.save(stagingId, { ...placing, step: 'moving-in' });
    }
    for (const source of placing.sources) await this.moveIn(area, source, placing);
    await this.saved.save(stagingId, { ...placing, step: 'done' });
    // A standby's other folder starts the copies in the opposite direction.
    const { files } = this.parts;
    for (const { name } of placing.sources) {
      await files.remove(area.folderOf(name, placing.side));
      if (await files.exists(area.folderOf(name, 'kept')))
        await files.rename(area.folderOf(name, 'kept'), area.folderOf(name));
    }
  }

  async forget(stagingId: string): Promise<void> {
    if (this.saved.all.has(stagingId)) await this.saved.save(stagingId, undefined);
  }

  private async isTaken(name: string): Promise<boolean> {
    const { context, files } = this.parts;
    return isVolumeName(name) ? (await context.docker().inspectVolume(name)) !== undefined : files.exists(name);
  }

  private async setAside({ keptAs, ...source }: Placed): Promise<void> {
    const { context, files, copies } = this.parts;
    const { tree, path } = await locate(this.parts, source);
    if (!tree || !(await files.exists(tree.folder))) return;
    if (!keptAs) return files.removeEmptyFolders(tree);
    if (path === undefined) {
      await context.docker().createVolume({ Name: keptAs, Driver: 'local' });
      await copies.mark({ volume: keptAs, mark: { role: 'superseded', atMs: context.clock.nowMs() } });
    }
    const folder = path === undefined ? (await context.docker().inspectVolume(keptAs))?.Mountpoint : keptAs;
    if (!folder) throw new Error(`the volume ${keptAs} is gone`);
    if (!tree.only) {
      await files.makeFolder(folder, 0o700);
      await files.moveEntries(tree, folder);
    } else if (path && (await files.exists(path))) {
      await files.rename(path, keptAs);
    }
    await files.flush(tree.folder);
  }

  private async moveIn(area: Area, source: Placed, { moveId, side }: Placing): Promise<void> {
    const { context, files, copies, seen, folderMarks } = this.parts;
    const { name, labels, options } = source;
    if (isVolumeName(name))
      await context.docker().createVolume({
        Name: name,
        Driver: 'local',
        DriverOpts: options,
        Labels: { ...labels, [COPY_LABEL]: moveId },
      });
    const { tree } = await locate(this.parts, source);
    if (!tree) throw new Error(`the volume ${name} is gone`);
    await files.makeFolder(tree.folder);
    await files.moveEntries({ folder: area.folderOf(name, side), only: tree.only }, tree.folder);
    await files.flush(tree.folder);
    await seen.notePlaced(boundPathOf(context, name));
    await (isVolumeName(name) ? copies.unmark(name) : folderMarks.clear(boundPathOf(context, name)));
  }
}
