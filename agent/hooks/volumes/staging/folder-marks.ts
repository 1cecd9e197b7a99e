import { HELD_FOR_DATA, HOST_VOLUME_PREFIX } from '../../../../shared/model/storage.ts';
import type { Assignment } from '../../../../shared/model/task.ts';
import type { FolderMark, MoveMark } from '../../../../shared/protocol/volume-marks.ts';
import { EngineError } from '../../../docker/engine.ts';
import { type FoundPath, fileSystemOf, hasStableInodes } from '../../../util/mount-table.ts';
import type { HostContext } from '../../context.ts';
import type { Disk } from '../disk.ts';
import { Marks, rankOf } from '../marks.ts';

const hasFiles = (found: FoundPath | null | undefined): boolean =>
  found?.kind === 'directory' || found?.kind === 'file';

/**
 * Remembers the folders that a move or a failover has left behind, by their path. No task starts on one, even if the
 * manager's state is from before the move.
 */
export class FolderMarks {
  private readonly parts: { context: HostContext; disk: Disk };
  private readonly marks: Marks;

  private constructor(parts: FolderMarks['parts'], marks: Marks) {
    this.parts = parts;
    this.marks = marks;
  }

  static async open(parts: FolderMarks['parts']): Promise<FolderMarks> {
    return new FolderMarks(parts, await Marks.open(parts.context, 'folder'));
  }

  /**
   * The marks by path, with what has become of their folders. A mark that forbids a folder doesn't apply once that is
   * gone, nor to a later folder at its path.
   */
  private async marksOf(paths: string[]): Promise<Map<string, Omit<FolderMark, 'name'>>> {
    const marks = new Map<string, Omit<FolderMark, 'name'>>();
    if (paths.length === 0) return marks;
    const { disk } = this.parts;
    const all = await this.marks.all();
    for (const path of paths) {
      const stored = all.get(path);
      if (!stored || stored.role === 'unfinished') continue;
      const { identity, ...mark } = stored;
      const [found] = mark.role === 'live' ? [] : await disk.look([path], { withInode: true });
      const isReplaced = identity !== undefined && found?.inode !== undefined && found.inode !== identity;
      // On other file systems, a new inode may mean only a new mount, so the manager's record is left to decide.
      if (isReplaced && !hasStableInodes(fileSystemOf(await disk.mounts(), found.realPath))) continue;
      const isGone = isReplaced || found?.kind === 'missing';
      marks.set(path, isGone ? { mark, isGone } : { mark, isEmpty: found?.kind === 'empty' || undefined });
    }
    return marks;
  }

  private async get(path: string): Promise<MoveMark | undefined> {
    const found = (await this.marksOf([path])).get(path);
    return found?.isGone ? undefined : found?.mark;
  }

  /** The marks of these paths, and of the host volumes that the node offers. */
  async list(paths: string[]): Promise<FolderMark[]> {
    const offered = Object.entries(this.parts.context.config().host_volumes ?? {});
    const folders = [
      ...paths.map((path) => ({ name: path, path })),
      ...offered.map(([name, { path }]) => ({ name: `${HOST_VOLUME_PREFIX}${name}`, path })),
    ];
    const marks = await this.marksOf(folders.map(({ path }) => path));
    return folders.flatMap(({ name, path }) => {
      const found = marks.get(path);
      return found ? { name, ...found } : [];
    });
  }

  async isOld(path: string): Promise<boolean> {
    return ((await this.get(path))?.role ?? 'live') !== 'live';
  }

  /** The later of two marks counts. */
  async set(path: string, mark: MoveMark): Promise<void> {
    if (rankOf(mark) <= rankOf((await this.marks.all()).get(path))) return;
    const [found] = await this.parts.disk.look([path], { withInode: true });
    // An empty folder may be the mount point of a disk that is away.
    await this.marks.set(path, { ...mark, identity: hasFiles(found) ? found?.inode : undefined });
  }

  restore(): Promise<void> {
    return this.marks.restoreImages(async (path) => (await this.get(path)) !== undefined);
  }

  clear(path: string): Promise<void> {
    return this.marks.set(path, undefined);
  }

  /** Throws if the task would start on an old copy. A mark ends when the user gives the folder up. */
  async guard({ pinned = [], container: { mounts = [] } }: Assignment): Promise<void> {
    const node = this.parts.context.owner.nodeName;
    for (const { target, mayBeEmpty } of pinned) {
      const mount = mounts.find((each) => each.target === target);
      if (mount?.type !== 'bind') continue;
      const { source } = mount;
      const mark = await this.get(source);
      if (!mark || mark.role === 'live') continue;
      const [found] = await this.parts.disk.look([source]);
      if (mayBeEmpty && !hasFiles(found)) {
        await this.clear(source);
        continue;
      }
      const where = mark.peer ? `, which went to ${mark.peer}` : '';
      const wayOut = `"berth volume unpin ${source} --node ${node}" lets it start on another node's copy`;
      throw new EngineError('held', `${HELD_FOR_DATA}: ${node} has only an old copy of ${source}${where}; ${wayOut}`);
    }
  }
}
