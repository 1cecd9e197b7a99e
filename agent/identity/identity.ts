import { z } from 'zod';
import { StorePosition } from '../../shared/protocol/messages.ts';
import { sameContent } from '../../shared/util/canonical.ts';
import { InputError } from '../../shared/util/errors.ts';
import { KeyedMutex } from '../../shared/util/keyed-mutex.ts';
import type { SavedState } from '../util/saved-state.ts';

export const IDENTITY_FILE = 'identity.json';
const FORMAT = 1;

/** Saved before the join is asked for, so that one whose answer was lost can be repeated. */
const Applicant = z.looseObject({ format: z.literal(FORMAT), secret: z.string(), caHash: z.string() });

/** Loose, so that going back to this release drops nothing that a later one saved. */
const Identity = Applicant.extend({
  clusterId: z.string(),
  nodeId: z.string(),
  name: z.string(),
  managers: z.array(z.string()),
  epoch: z.int(),
  position: StorePosition.optional(),
  /** The manager's words, once the node has been removed and until its containers are gone. */
  removed: z.string().optional(),
});

export type Applicant = z.infer<typeof Applicant>;
export type Identity = z.infer<typeof Identity>;
export type Saved = { identity?: Identity; applicant?: Applicant };

export function newApplicant(secret: string, caHash: string): Applicant {
  return { format: FORMAT, secret, caHash };
}

export async function readSaved(state: SavedState): Promise<Saved> {
  const text = await state.read(IDENTITY_FILE);
  if (text === undefined) return {};
  const path = state.pathOf(IDENTITY_FILE);
  let format: unknown;
  try {
    const value = JSON.parse(text);
    format = value.format;
    return 'clusterId' in value ? { identity: Identity.parse(value) } : { applicant: Applicant.parse(value) };
  } catch {
    // The parser's own message would quote the secret.
    if (Number(format) > FORMAT) throw new InputError(`${path} was written by a later release of Berth; upgrade`);
    throw new InputError(`${path} is damaged; restore it, or delete it and join again with --join`);
  }
}

/** A joined node's identity. `current` shows a change only once it is on disk. */
export class IdentityFile {
  current: Identity;
  private readonly state: SavedState;
  private readonly writes = new KeyedMutex();

  constructor(state: SavedState, identity: Identity) {
    this.state = state;
    this.current = identity;
  }

  /** Writes nothing if nothing changes, and never lowers the epoch. */
  update(change: { managers?: string[]; epoch?: number; position?: StorePosition; removed?: string }): Promise<void> {
    return this.writes.take(IDENTITY_FILE, async () => {
      const next = { ...this.current, ...change, epoch: Math.max(this.current.epoch, change.epoch ?? 0) };
      if (sameContent(next, this.current)) return;
      await this.state.write(IDENTITY_FILE, JSON.stringify(next));
      this.current = next;
    });
  }

  settled(): Promise<void> {
    return this.writes.settled();
  }
}
