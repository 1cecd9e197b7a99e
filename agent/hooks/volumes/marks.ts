import { randomUUID } from 'node:crypto';
import { parse, stringify } from 'node:querystring';
import { z } from 'zod';
import { COPY_LABEL, MoveMark, UnfinishedMark, type VolumeMark } from '../../../shared/protocol/volume-marks.ts';
import type { VolumeInfo } from '../../docker/client.ts';
import type { HostContext } from '../context.ts';
import { Holdings } from '../holdings.ts';
import { createEmptyImage } from './helper.ts';

const FILE = 'moved-volumes.json';
const VOLUME_LABEL = 'berth.marked-volume';
const MARK_LABEL = 'berth.mark';
/** Keeps two images with the same mark from having one id. */
const NAME_LABEL = 'berth.mark-name';

/** `identity` is that of the volume when it was marked. */
const StoredMoveMark = MoveMark.extend({ identity: z.string() });
const StoredMark = z.union([UnfinishedMark, StoredMoveMark]);

type StoredMoveMark = z.infer<typeof StoredMoveMark>;
type StoredMark = z.infer<typeof StoredMark>;

/** Tells a volume from a later one of its name. On Docker 20.10, writing to a volume's top folder changes `CreatedAt`. */
export function identityOf({ Labels, CreatedAt = '' }: VolumeInfo): string {
  return Labels?.[COPY_LABEL] ?? String(Date.parse(CreatedAt));
}

/** The mark, unless it was for an earlier volume of that name. `live` forbids nothing, and its volume is written to. */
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
 * Stores each volume's mark. A volume's labels can't change, so the mark is a label of an empty image: that stays true
 * when the agent's data directory is wiped or put back from a copy. The marks of finished moves are also kept in a file,
 * which outlasts `docker image prune -a`. `unfinished` never is, since an old file would then condemn a live volume.
 */
export class Marks {
  private readonly context: HostContext;
  private readonly saved: Holdings<StoredMoveMark>;

  private constructor(context: HostContext, saved: Holdings<StoredMoveMark>) {
    this.context = context;
    this.saved = saved;
  }

  static async open(context: HostContext): Promise<Marks> {
    return new Marks(context, await Holdings.open(context.state, FILE, StoredMoveMark));
  }

  /** By volume. */
  async all(): Promise<Map<string, StoredMark>> {
    const marks = new Map<string, StoredMark>(this.saved.all);
    for (const { Labels } of await this.context.docker().listImages({ filters: { label: [VOLUME_LABEL] } })) {
      const volume = Labels[VOLUME_LABEL] ?? '';
      const mark = StoredMark.safeParse(parse(Labels[MARK_LABEL] ?? '')).data;
      if (mark && rankOf(mark) > rankOf(marks.get(volume))) marks.set(volume, mark);
    }
    return marks;
  }

  /** Undefined removes the mark. */
  async set(volume: string, mark: StoredMark | undefined): Promise<void> {
    const api = this.context.docker();
    const earlier = await api.listImages({ filters: { label: [`${VOLUME_LABEL}=${volume}`] } });
    if (mark) {
      const name = `berth-volume-mark-${randomUUID()}`;
      await createEmptyImage(api, name, { [VOLUME_LABEL]: volume, [MARK_LABEL]: stringify(mark), [NAME_LABEL]: name });
    }
    for (const { Id } of earlier) await api.removeImage(Id);
    const lasting = mark?.role === 'unfinished' ? undefined : mark;
    if (lasting || this.saved.all.has(volume)) await this.saved.save(volume, lasting);
  }
}
