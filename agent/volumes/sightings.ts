import { z } from 'zod';
import { messageOf } from '../../shared/errors.ts';
import { type Assignment, HELD_FOR_DATA } from '../../shared/model/task.ts';
import type { HostContext } from '../facilities/context.ts';
import { Holdings } from '../facilities/holdings.ts';
import { EngineError } from '../runtime/engine.ts';
import { findVolume } from './engine-volumes.ts';
import type { PathLooker } from './paths.ts';

const FILE = 'pinned-data.json';
const MAX_SIGHTINGS = 10_000;

const Sighting = z.object({
  pin: z.string(),
  /** Of the file system that held the folder. */
  mountPoint: z.string().optional(),
});

type Sighting = z.infer<typeof Sighting>;

interface Pinned {
  type: 'volume' | 'bind';
  source: string;
  name: string;
  pin: string;
  wasSeen: boolean | undefined;
}

function pinnedOf({ pinned = [], container: { mounts = [] } }: Assignment): Pinned[] {
  return pinned.flatMap(({ target, name, pin, wasSeen }) => {
    const mount = mounts.find((each) => each.target === target);
    const isData = mount?.type === 'volume' || mount?.type === 'bind';
    return isData && mount.source ? [{ type: mount.type, source: mount.source, name, pin, wasSeen }] : [];
  });
}

/** A folder that is now on a file system further up is what lay beneath its disk. */
function isUncovered(before: string | undefined, now: string | undefined): boolean {
  if (before === undefined || now === undefined || before === now) return false;
  return now === '/' || before.startsWith(`${now}/`);
}

/**
 * Remembers the pinned data that it has seen, and starts nothing without it: Docker would make it anew, empty. It goes by
 * its own eyes and disk, so this holds with no manager, and an agent that can't see the engine's folders holds nothing up.
 */
export class Sightings {
  private readonly context: HostContext;
  private readonly looker: PathLooker;
  private readonly saved: Holdings<Sighting>;
  private tasks: Assignment[] = [];

  private constructor(context: HostContext, looker: PathLooker, saved: Holdings<Sighting>) {
    this.context = context;
    this.looker = looker;
    this.saved = saved;
  }

  static async open(context: HostContext, looker: PathLooker): Promise<Sightings> {
    return new Sightings(context, looker, await Holdings.open(context.state, FILE, Sighting));
  }

  assigned(tasks: Assignment[]): void {
    this.tasks = tasks;
  }

  /** What a first start makes is not there until after it. */
  async noteNew(): Promise<void> {
    const all = this.tasks.filter(({ desired }) => desired === 'running').flatMap(pinnedOf);
    for (const pinned of new Map(all.map((each) => [each.source, each])).values()) {
      if (this.saved.all.get(pinned.source)?.pin !== pinned.pin) await this.check(pinned);
    }
  }

  async guard(task: Assignment): Promise<void> {
    const node = this.context.owner.nodeName;
    for (const pinned of pinnedOf(task)) {
      const loss = await this.check(pinned);
      if (!loss) continue;
      const back = 'it starts when that is back (scale it to 0 while you restore a backup)';
      const giveUp = `"berth volume unpin ${pinned.name} --node ${node}" lets it start without`;
      throw new EngineError('transient', `${HELD_FOR_DATA}: on ${node}, ${loss}; ${back}, and ${giveUp}`);
    }
  }

  /** Gives what has been lost since it was last seen, or else notes how it is now. */
  private async check({ type, source, pin, wasSeen }: Pinned): Promise<string | undefined> {
    const saved = this.saved.all.get(source);
    const before = saved?.pin === pin ? saved : undefined;
    const isExpected = before !== undefined || wasSeen;
    let folder: string | undefined = source;
    if (type === 'volume') {
      const volume = await findVolume(this.context.docker(), source);
      if (!volume) return isExpected ? `the volume ${source} is gone` : undefined;
      folder = /(^|,)r?bind(,|$)/.test(volume.Options?.o ?? '') ? volume.Options?.device : undefined;
    }
    let mountPoint: string | undefined;
    if (folder !== undefined) {
      const [state] = await this.looker.look([folder]);
      if (state === 'missing') return isExpected ? `${folder} is gone, or its disk is not mounted` : undefined;
      if (!state) return undefined;
      mountPoint = (await this.looker.mountPointOf(folder)) ?? before?.mountPoint;
      if (isUncovered(before?.mountPoint, mountPoint))
        return `the disk that held ${folder} is not mounted at ${before?.mountPoint}`;
    }
    if (!before || before.mountPoint !== mountPoint) await this.note(source, { pin, mountPoint });
    return undefined;
  }

  /** A full disk under the agent must not keep a task down. */
  private async note(source: string, sighting: Sighting): Promise<void> {
    try {
      const [oldest] = this.saved.all.keys();
      if (oldest !== undefined && this.saved.all.size >= MAX_SIGHTINGS) await this.saved.save(oldest, undefined);
      await this.saved.save(source, sighting);
    } catch (error) {
      this.context.log.warn({}, `can't note that ${source} is here: ${messageOf(error)}`);
    }
  }
}
