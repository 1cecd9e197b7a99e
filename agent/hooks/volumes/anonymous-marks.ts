import { parse, stringify } from 'node:querystring';
import { z } from 'zod';
import type { HostContext } from '../context.ts';
import { asLabel, createEmptyImage } from './helper-containers.ts';
import { MARK_PREFIX } from './marks.ts';

const LABEL = 'berth.anonymous-volume';

const Mark = z.object({
  volume: z.string(),
  stack: z.string(),
  service: z.string(),
  target: z.string(),
  sinceMs: z.coerce.number(),
  lineage: z.string().optional(),
  /** The cluster's id and the node's name. The lineage means nothing to any other. */
  owner: z.string(),
});

/** Which service's first replica has written to an anonymous volume, and at which path. */
export type AnonymousMark = Omit<z.infer<typeof Mark>, 'owner'>;

/**
 * Keeps in the engine which service an anonymous volume belongs to, so that this outlasts both the container and the
 * agent's data directory. A volume's labels can't change, so each mark is a label on an empty image.
 */
export class AnonymousMarks {
  private readonly context: HostContext;
  private readonly owner: string;

  constructor(context: HostContext) {
    this.context = context;
    this.owner = `${context.owner.clusterId}/${context.owner.nodeName}`;
  }

  /** By volume. */
  async all(): Promise<Map<string, AnonymousMark>> {
    const marks = new Map<string, AnonymousMark>();
    for (const { Labels } of await this.context.docker().listImages({ filters: { label: [LABEL] } })) {
      const found = Mark.safeParse(parse(Labels[LABEL] ?? '')).data;
      if (!found) continue;
      const { owner, lineage, ...mark } = found;
      marks.set(mark.volume, { ...mark, lineage: (owner === this.owner && lineage) || undefined });
    }
    return marks;
  }

  add(mark: AnonymousMark): Promise<void> {
    const text = asLabel(stringify(Mark.parse({ ...mark, owner: this.owner })));
    return createEmptyImage(this.context.docker(), imageOf(mark.volume), { [LABEL]: text });
  }

  remove(volume: string): Promise<void> {
    return this.context.docker().removeImage(imageOf(volume));
  }
}

function imageOf(volume: string): string {
  return `${MARK_PREFIX}${volume.slice(0, 12)}`;
}
