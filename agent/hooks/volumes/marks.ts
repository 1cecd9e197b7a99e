import { randomUUID } from 'node:crypto';
import { parse, stringify } from 'node:querystring';
import { z } from 'zod';
import { COPY_LABEL, MoveMark, UnfinishedMark, type VolumeMark } from '../../../shared/protocol/volume-marks.ts';
import { KeyedMutex } from '../../../shared/util/keyed-mutex.ts';
import type { VolumeInfo } from '../../docker/client.ts';
import { PersistentMap } from '../../util/persistent-map.ts';
import type { HostContext } from '../context.ts';
import { asLabel, createEmptyImage } from './helper-containers.ts';

/** For each kind of data: the file of its marks, and the label that has the data's name or path. */
const KINDS = {
  volume: { file: 'moved-volumes.json', label: 'berth.marked-volume' },
  folder: { file: 'moved-folders.json', label: 'berth.marked-folder' },
};
/** How the names of the empty images that hold marks begin. */
export const MARK_PREFIX = 'berth-volume-mark-';
const MARK_LABEL = 'berth.mark';
/** A unique value, so that two images with the same mark don't get the same id. */
const NAME_LABEL = 'berth.mark-name';

/** `identity` is what `identityOf` gave for the volume when it was marked, or a folder's inode if it had files. */
const StoredMoveMark = MoveMark.extend({ identity: z.string().optional() });
const StoredMark = z.union([UnfinishedMark, StoredMoveMark]);

type StoredMoveMark = z.infer<typeof StoredMoveMark>;
type StoredMark = z.infer<typeof StoredMark>;

/**
 * Distinguishes a volume from a later one of its name. A move's id is preferred, because on Docker 20.10 a write to the
 * volume's top folder changes `CreatedAt`.
 */
export function identityOf({ Labels, CreatedAt = '' }: VolumeInfo): string {
  return Labels?.[COPY_LABEL] ?? String(Date.parse(CreatedAt));
}

/**
 * The stored mark, unless it was for an earlier volume of that name. A `live` mark is not checked: it forbids nothing,
 * and writes to its volume can change the identity.
 */
export function markOn(volume: VolumeInfo, stored: StoredMark | undefined): VolumeMark | undefined {
  if (!stored) return undefined;
  if (stored.role === 'unfinished') return stored.copyId === identityOf(volume) ? stored : undefined;
  const { identity, ...mark } = stored;
  return mark.role === 'live' || identity === identityOf(volume) ? mark : undefined;
}

/** Orders the marks of one volume. Any mark of a finished move outranks `unfinished`, which permits a discard. */
export function rankOf(mark: VolumeMark | undefined): number {
  return mark === undefined ? -2 : mark.role === 'unfinished' ? -1 : mark.atMs;
}

/**
 * Stores the marks that say what a move made of each volume, or of each folder. A volume's labels can't change, so a
 * mark is a label on an empty image. There it stays correct when the agent's data directory is wiped or restored from a copy.
 * The marks of finished moves are also kept in a file, which survives `docker image prune -a`. An `unfinished` mark
 * never is, because an old copy of the file would then allow a live volume to be discarded.
 */
export class Marks {
  private readonly context: HostContext;
  private readonly saved: PersistentMap<StoredMoveMark>;
  private readonly label: string;
  private readonly mutex = new KeyedMutex();

  private constructor(context: HostContext, saved: PersistentMap<StoredMoveMark>, label: string) {
    this.context = context;
    this.label = label;
    this.saved = saved;
  }

  static async open(context: HostContext, kind: keyof typeof KINDS): Promise<Marks> {
    const { file, label } = KINDS[kind];
    return new Marks(context, await PersistentMap.open(context.state, file, StoredMoveMark), label);
  }

  /** The highest-ranking mark of each volume or folder, by its name or path. */
  all(): Promise<Map<string, StoredMark>> {
    return this.withImages(new Map(this.saved.all));
  }

  /** Makes the images again that a prune has removed, for the volumes or folders that are still there. */
  async restoreImages(isThere: (volume: string) => Promise<boolean>): Promise<void> {
    if (this.saved.all.size === 0) return;
    const inImages = await this.withImages(new Map());
    for (const [volume, mark] of this.saved.all) {
      if (inImages.has(volume) || !(await isThere(volume))) continue;
      await this.mutex.take(volume, async () => {
        if (this.saved.all.get(volume) === mark) await this.write(volume, mark);
      });
    }
  }

  /** Undefined removes the mark. */
  set(volume: string, mark: StoredMark | undefined): Promise<void> {
    return this.mutex.take(volume, () => this.write(volume, mark));
  }

  private async withImages(marks: Map<string, StoredMark>): Promise<Map<string, StoredMark>> {
    for (const { Labels } of await this.context.docker().listImages({ filters: { label: [this.label] } })) {
      const volume = decodeURIComponent(Labels[this.label] ?? '');
      const mark = StoredMark.safeParse(parse(Labels[MARK_LABEL] ?? '')).data;
      if (mark && rankOf(mark) > rankOf(marks.get(volume))) marks.set(volume, mark);
    }
    return marks;
  }

  private async write(volume: string, mark: StoredMark | undefined): Promise<void> {
    const api = this.context.docker();
    const encoded = asLabel(encodeURIComponent(volume));
    const earlier = await api.listImages({ filters: { label: [`${this.label}=${encoded}`] } });
    if (mark) {
      const name = `${MARK_PREFIX}${randomUUID()}`;
      await createEmptyImage(api, name, { [this.label]: encoded, [MARK_LABEL]: stringify(mark), [NAME_LABEL]: name });
    }
    for (const { Id } of earlier) await api.removeImage(Id);
    const lasting = mark?.role === 'unfinished' ? undefined : mark;
    if (lasting || this.saved.all.has(volume)) await this.saved.save(volume, lasting);
  }
}
