import { z } from 'zod';
import { HELD_FOR_DATA, isAnonymous, shortVolumeName, WAITS_FOR_LOST_DATA } from '../../../shared/model/storage.ts';
import type { Assignment } from '../../../shared/model/task.ts';
import type { PathStorage } from '../../../shared/protocol/volumes.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { EngineError } from '../../docker/engine.ts';
import type { FoundPath } from '../../util/mount-table.ts';
import {
  fileSystemOf,
  hasStableInodes,
  isMounted,
  isWithin,
  type MountTable,
  missingMountAbove,
  mountPointsBelow,
  storageAt,
} from '../../util/mount-table.ts';
import { PersistentMap } from '../../util/persistent-map.ts';
import type { HostContext } from '../context.ts';
import type { Disk } from './disk.ts';

const FILE = 'pinned-data.json';
const MAX_RECORDS = 10_000;
/** Folders below which disks and containers' mounts come and go, so a mount that vanishes there is not a loss. */
const CHANGING_FOLDER = /^(\/var(\/lib)?|\/run(\/media(\/[^/]+)?)?|\/media(\/[^/]+)?|\/home(\/[^/]+)?)$/;

/** The record of a volume or a bound path, as it was when a task last used it. This is the format of the file. */
const Seen = z.object({
  /**
   * The id of the pin under which a task used the data. Undefined if a manager has asked about the path, or a copy
   * has been placed there, but no task has used it.
   */
  pin: z.string().optional(),
  /** The mount point of the file system that held the folder. */
  mountPoint: z.string().optional(),
  /** The mount points of other disks inside the folder. */
  mountPointsBelow: z.array(z.string()).optional(),
  /** Tells a folder that was emptied from a new one in its place. */
  inode: z.string().optional(),
  /** The path is in memory or belongs to the system, as a socket does, so a reboot may remove it. */
  isVolatile: z.boolean().optional(),
});

type Seen = z.infer<typeof Seen>;

/** A volume or bind that the manager has pinned to this node for a task. */
type Expected = NonNullable<Assignment['pinned']>[number] & {
  type: 'volume' | 'bind';
  source: string;
  /** The bind has shared or slave propagation, so the task expects mounts below it to come and go. */
  followsMounts: boolean;
};

/**
 * Either what has been lost, in words for the user, or the record to keep. It has neither if the data can't be examined
 * or is yet to be created.
 */
interface Verdict {
  loss?: string;
  now?: Seen;
}

function expectedBy({ pinned = [], container: { mounts = [] } }: Assignment): Expected[] {
  return pinned.flatMap((entry) => {
    const mount = mounts.find(({ target }) => target === entry.target);
    if ((mount?.type !== 'volume' && mount?.type !== 'bind') || !mount.source) return [];
    const followsMounts = mount.type === 'bind' && /shared|slave/.test(mount.propagation ?? '');
    return [{ ...entry, type: mount.type, source: mount.source, followsMounts }];
  });
}

/**
 * The mount point of the disk that held the path, if that disk is no longer mounted and the path now leads to what lies
 * beneath it, or to nothing.
 */
function lostMountPoint(table: MountTable, found: FoundPath, { mountPoint }: Seen): string | undefined {
  if (mountPoint === undefined || isMounted(table, mountPoint)) return undefined;
  const isBeneath =
    found.kind === 'missing' || isWithin(fileSystemOf(table, found.realPath)?.mountPoint ?? '/', mountPoint);
  return isBeneath ? mountPoint : undefined;
}

/**
 * Enforces "no empty start" on the node. It records the volumes and folders that tasks have used, and starts no task
 * whose data is missing, because Docker would create it again, empty. It reads only the node's own disks, so it works
 * without a manager.
 */
export class SeenData {
  private readonly context: HostContext;
  private readonly disk: Disk;
  private readonly saved: PersistentMap<Seen>;
  private tasks: Assignment[] = [];

  private constructor(context: HostContext, disk: Disk, saved: PersistentMap<Seen>) {
    this.context = context;
    this.disk = disk;
    this.saved = saved;
  }

  static async open(context: HostContext, disk: Disk): Promise<SeenData> {
    return new SeenData(context, disk, await PersistentMap.open(context.state, FILE, Seen));
  }

  assigned(tasks: Assignment[]): void {
    this.tasks = tasks;
  }

  /** Throws while any of the task's data is not as it was last seen. */
  async guard(task: Assignment): Promise<void> {
    const node = this.context.owner.nodeName;
    for (const expected of expectedBy(task)) {
      const { loss, now } = await this.examine(expected);
      if (now) await this.remember(new Map([[expected.source, now]]));
      if (!loss) continue;
      const back = `${WAITS_FOR_LOST_DATA} (stop it while you copy files in yourself)`;
      // Only the manager knows whether the service has a standby or snapshots.
      const copies = `"berth why ${task.service}" names any copy to go back to`;
      const giveUp = `"berth volume unpin ${shortVolumeName(expected.name)} --node ${node}" lets it start without`;
      throw new EngineError('held', `${HELD_FOR_DATA}: on ${node}, ${loss}; ${back}; ${copies}, and ${giveUp}`);
    }
  }

  /** Records the volumes and folders that did not exist until a task's first start created them. */
  async noteNew(tasks: Assignment[] = this.tasks): Promise<void> {
    const all = tasks.filter(({ desired }) => desired === 'running').flatMap(expectedBy);
    for (const expected of new Map(all.map((each) => [each.source, each])).values()) {
      const saved = this.saved.all.get(expected.source);
      if (saved?.pin === expected.pin && saved.isVolatile !== undefined) continue;
      const { now } = await this.examine(expected);
      if (now) await this.remember(new Map([[expected.source, now]]));
    }
  }

  /**
   * Tells a manager what kind of storage each path is on. It also records which paths are on a separate disk, so as to
   * notice later that the disk is not mounted.
   */
  async storageOf(paths: string[], found: (FoundPath | null)[]): Promise<(PathStorage | null)[]> {
    const table = await this.disk.mounts();
    const news = new Map<string, Seen>();
    const storage = paths.map((path, index): PathStorage | null => {
      const [at, saved] = [found[index], this.saved.all.get(path)];
      if (!at) return null;
      const lost = saved ? lostMountPoint(table, at, saved) : missingMountAbove(table, at.realPath);
      if (lost) return { backing: 'disk', isUnmounted: true };
      if (at.kind === 'missing') return null;
      const { mountPoint = '/' } = fileSystemOf(table, at.realPath) ?? {};
      const now = storageAt(table, at);
      const isData = now.backing === 'network' || (now.backing === 'disk' && at.kind !== 'empty');
      if (saved?.pin === undefined && mountPoint !== '/' && isData) news.set(path, { ...saved, mountPoint });
      return now;
    });
    await this.remember(news);
    return storage;
  }

  /** What has been lost of a volume or a bound path since a task last used it, in words for the user. */
  async lossOf(source: string): Promise<string | undefined> {
    return (await this.examineAlone(source)).loss;
  }

  /** Records a copy that has just been placed. It could be lost before its task starts, which may be days later. */
  async notePlaced(source: string): Promise<void> {
    await this.forget(source);
    const { now } = await this.examineAlone(source);
    if (now) await this.remember(new Map([[source, { ...now, pin: undefined }]]));
  }

  /** Call this when the user has removed or replaced the data, so that the change is not taken for a loss. */
  async forget(volume: string): Promise<void> {
    if (this.saved.all.has(volume)) await this.saved.save(volume, undefined);
  }

  /** Examines a volume or a bound path by its record, with no task. */
  private examineAlone(source: string): Promise<Verdict> {
    const pin = this.saved.all.get(source)?.pin ?? '';
    const type = source.startsWith('/') ? 'bind' : 'volume';
    return this.examine({ type, source, name: source, target: '', pin, followsMounts: false });
  }

  private async examine(expected: Expected): Promise<Verdict> {
    const { type, source, pin, mayBeEmpty, wasSeen } = expected;
    const saved = this.saved.all.get(source);
    // A record counts if it is of this pin. So does one with no pin, unless the user has given the data up.
    const before = saved?.pin === pin || (saved?.pin === undefined && !mayBeEmpty) ? saved : undefined;
    if (type === 'bind') return this.examineFolder(source, expected, before);
    const what = `the ${isAnonymous(source) ? 'anonymous ' : ''}volume ${shortVolumeName(source)}`;
    const volume = await this.context.docker().inspectVolume(source);
    if (!volume) return before || wasSeen ? { loss: `${what} is gone` } : {};
    const { device, o = '' } = volume.Options ?? {};
    // A volume that binds a host folder is checked as that folder.
    if (device && /(^|,)r?bind(,|$)/.test(o)) return this.examineFolder(device, expected, before);
    const [found] =
      device || volume.Driver !== 'local' ? [] : await this.disk.look([volume.Mountpoint], { withInode: true });
    // The agent may not be allowed into Docker's folder, or may be in another mount namespace. That the volume exists
    // must then do.
    if (!found || found.kind === 'missing') return { now: { pin, isVolatile: false } };
    const { loss, now } = this.compare(what, found, await this.disk.mounts(), expected, before);
    return { loss, now: now && { pin, inode: now.inode, isVolatile: false } };
  }

  private async examineFolder(folder: string, expected: Expected, before?: Seen): Promise<Verdict> {
    const [found] = await this.disk.look([folder], { withInode: true });
    if (!found) return {};
    const table = await this.disk.mounts();
    const unmounted =
      (before && lostMountPoint(table, found, before)) ??
      (before || expected.mayBeEmpty ? undefined : missingMountAbove(table, found.realPath));
    if (unmounted) return { loss: `the disk that holds ${folder} is not mounted at ${unmounted}` };
    const below = expected.followsMounts
      ? undefined
      : before?.mountPointsBelow?.find((point) => !isMounted(table, point));
    if (below) return { loss: `the disk that was in ${folder} is not mounted at ${below}` };
    if (found.kind !== 'missing') return this.compare(folder, found, table, expected, before);
    const wasThere = before?.pin === undefined ? expected.wasSeen || before?.isVolatile === false : !before.isVolatile;
    return wasThere ? { loss: `${folder} is gone, or its disk is not mounted` } : {};
  }

  /**
   * Judges a path that exists. An empty folder is a loss if it is a new one in place of the recorded one, or if there
   * is no record and the manager says that it had files. A folder that was emptied in place is fine, as queues and
   * download folders often are.
   */
  private compare(what: string, found: FoundPath, table: MountTable, expected: Expected, before?: Seen): Verdict {
    const { kind, realPath } = found;
    const fileSystem = fileSystemOf(table, realPath);
    const isVolatile = ['memory', 'system'].includes(storageAt(table, found).backing);
    const inode = hasStableInodes(fileSystem) ? found.inode : undefined;
    if (kind === 'empty' && before?.inode !== undefined && before.inode !== inode)
      return { loss: `${what} has been replaced by an empty one` };
    if (kind === 'empty' && before?.pin === undefined && expected.wasFull)
      return { loss: `${what} is empty, as it is if its disk is not mounted` };
    const below = CHANGING_FOLDER.test(realPath) ? [] : mountPointsBelow(table, realPath);
    const mounts = { mountPoint: fileSystem?.mountPoint, mountPointsBelow: below.length > 0 ? below : undefined };
    return { now: { pin: expected.pin, ...mounts, inode, isVolatile } };
  }

  /**
   * Saves the records that have changed. A failure is only logged, so that a full disk under the agent doesn't keep a
   * task down.
   */
  private async remember(records: Map<string, Seen>): Promise<void> {
    const { all } = this.saved;
    const changed = [...records].filter(([source, now]) => !sameContent(all.get(source), now));
    if (changed.length === 0) return;
    const oldest = [...all.keys()].slice(0, Math.max(0, all.size + changed.length - MAX_RECORDS));
    try {
      await this.saved.saveAll(
        new Map<string, Seen | undefined>([...oldest.map((key) => [key, undefined] as const), ...changed]),
      );
    } catch (error) {
      this.context.log.warn({}, `can't note that ${changed[0]?.[0]} is here: ${messageOf(error)}`);
    }
  }
}
