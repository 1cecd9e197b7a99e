// identity.json: the node's secret, its cluster, and what it last learnt about the managers.
import { z } from 'zod';
import { StorePosition } from '../../shared/protocol/messages.ts';
import { sameContent } from '../../shared/util/canonical.ts';
import { InputError } from '../../shared/util/errors.ts';
import { KeyedMutex } from '../../shared/util/keyed-mutex.ts';
import type { SavedState } from '../util/saved-state.ts';

export const IDENTITY_FILE = 'identity.json';
const FORMAT = 1;

/** Saved before the join request is sent, so that a join whose answer was lost can be repeated with the same secret. */
const PendingJoin = z.looseObject({ format: z.literal(FORMAT), secret: z.string(), caHash: z.string() });

/** Unknown fields are kept, so that a downgrade drops nothing that a later version saved. */
const Identity = PendingJoin.extend({
  clusterId: z.string(),
  nodeId: z.string(),
  name: z.string(),
  managers: z.array(z.string()),
  epoch: z.int(),
  position: StorePosition.optional(),
  /** The manager's message about the node's removal. It stays here until the node's containers are gone. */
  removed: z.string().optional(),
});

export type PendingJoin = z.infer<typeof PendingJoin>;
export type Identity = z.infer<typeof Identity>;
export type Saved = { identity?: Identity; pending?: PendingJoin };

export function newPendingJoin(secret: string, caHash: string): PendingJoin {
  return { format: FORMAT, secret, caHash };
}

/** Reads identity.json. Throws InputError if the file is damaged or in a later format. */
export async function readSaved(state: SavedState): Promise<Saved> {
  const text = await state.read(IDENTITY_FILE);
  if (text === undefined) return {};
  const path = state.pathOf(IDENTITY_FILE);
  let format: unknown;
  try {
    const value = JSON.parse(text);
    format = value.format;
    return 'clusterId' in value ? { identity: Identity.parse(value) } : { pending: PendingJoin.parse(value) };
  } catch {
    // The parser's error isn't passed on, because it would quote the secret.
    if (Number(format) > FORMAT) throw new InputError(`${path} was written by a later release of Berth; upgrade`);
    throw new InputError(`${path} is damaged; restore it, or delete it and join again with --join`);
  }
}

/** The identity of a node that has joined. A change shows in `current` only once it is on disk. */
export class IdentityFile {
  current: Identity;
  private readonly state: SavedState;
  private readonly writes = new KeyedMutex();

  constructor(state: SavedState, identity: Identity) {
    this.state = state;
    this.current = identity;
  }

  /** Saves a change. It writes nothing if nothing differs, and never lowers the epoch. */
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
