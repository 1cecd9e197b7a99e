import { HELD_FOR_DATA } from '../../../../shared/model/storage.ts';
import type { Assignment } from '../../../../shared/model/task.ts';
import { MoveMark } from '../../../../shared/protocol/volume-marks.ts';
import { EngineError } from '../../../docker/engine.ts';
import { PersistentMap } from '../../../util/persistent-map.ts';
import type { HostContext } from '../../context.ts';
import type { Disk } from '../disk.ts';

const FILE = 'moved-folders.json';

/**
 * Remembers the folders that a move or a failover has left behind, by their path, as marks.ts does for volumes. No task
 * starts on one, even if the manager's state is from before the move.
 */
export class FolderMarks {
  private readonly parts: { context: HostContext; disk: Disk };
  private readonly saved: PersistentMap<MoveMark>;

  private constructor(parts: FolderMarks['parts'], saved: PersistentMap<MoveMark>) {
    this.parts = parts;
    this.saved = saved;
  }

  static async open(parts: FolderMarks['parts']): Promise<FolderMarks> {
    return new FolderMarks(parts, await PersistentMap.open(parts.context.state, FILE, MoveMark));
  }

  get(path: string): MoveMark | undefined {
    return this.saved.all.get(path);
  }

  isOld(path: string): boolean {
    return (this.get(path)?.role ?? 'live') !== 'live';
  }

  /** The later of two marks counts. */
  async set(path: string, mark: MoveMark): Promise<void> {
    if (mark.atMs > (this.get(path)?.atMs ?? -Infinity)) await this.saved.save(path, mark);
  }

  async clear(path: string): Promise<void> {
    if (this.saved.all.has(path)) await this.saved.save(path, undefined);
  }

  /** Throws if the task would start on an old copy. A mark ends when the user gives the folder up. */
  async guard({ pinned = [], container: { mounts = [] } }: Assignment): Promise<void> {
    const node = this.parts.context.owner.nodeName;
    for (const { target, mayBeEmpty } of pinned) {
      const mount = mounts.find((each) => each.target === target);
      if (mount?.type !== 'bind' || !this.isOld(mount.source)) continue;
      const { source } = mount;
      const [found] = await this.parts.disk.look([source]);
      if (mayBeEmpty && found?.kind !== 'directory' && found?.kind !== 'file') {
        await this.clear(source);
        continue;
      }
      const newer = this.get(source)?.peer;
      const where = newer ? `, which went to ${newer}` : '';
      const wayOut = `"berth volume unpin ${source} --node ${node}" lets it start on another node's copy`;
      throw new EngineError('held', `${HELD_FOR_DATA}: ${node} has only an old copy of ${source}${where}; ${wayOut}`);
    }
  }
}
