import { randomUUID } from 'node:crypto';
import { parse, stringify } from 'node:querystring';
import { MoveMark, VolumeMark } from '../../shared/volume-marks.ts';
import type { HostContext } from '../facilities/context.ts';
import { Holdings } from '../facilities/holdings.ts';
import { createEmptyImage, listLabelledImages } from './helper.ts';

const FILE = 'moved-volumes.json';
const VOLUME_LABEL = 'berth.marked-volume';
const MARK_LABEL = 'berth.mark';
/** Keeps two images with the same mark from having one id. */
const NAME_LABEL = 'berth.mark-name';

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
  private readonly saved: Holdings<MoveMark>;

  private constructor(context: HostContext, saved: Holdings<MoveMark>) {
    this.context = context;
    this.saved = saved;
  }

  static async open(context: HostContext): Promise<Marks> {
    return new Marks(context, await Holdings.open(context.state, FILE, MoveMark));
  }

  /** By volume. */
  async all(): Promise<Map<string, VolumeMark>> {
    const marks = new Map<string, VolumeMark>(this.saved.all);
    for (const { Labels } of await listLabelledImages(this.context.docker(), VOLUME_LABEL)) {
      const volume = Labels[VOLUME_LABEL] ?? '';
      const mark = VolumeMark.safeParse(parse(Labels[MARK_LABEL] ?? '')).data;
      if (mark && rankOf(mark) > rankOf(marks.get(volume))) marks.set(volume, mark);
    }
    return marks;
  }

  /** Undefined removes the mark. */
  async set(volume: string, mark: VolumeMark | undefined): Promise<void> {
    const api = this.context.docker();
    const earlier = await listLabelledImages(api, `${VOLUME_LABEL}=${volume}`);
    if (mark) {
      const name = `berth-volume-mark-${randomUUID()}`;
      await createEmptyImage(api, name, { [VOLUME_LABEL]: volume, [MARK_LABEL]: stringify(mark), [NAME_LABEL]: name });
    }
    for (const { Id } of earlier) await api.find({ method: 'DELETE', path: `/images/${Id}` });
    const lasting = mark?.role === 'unfinished' ? undefined : mark;
    if (lasting || this.saved.all.has(volume)) await this.saved.save(volume, lasting);
  }
}
