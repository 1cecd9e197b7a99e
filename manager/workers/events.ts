// `berth events`: streams the event log or the audit trail to a client.
import type { QueryOf } from '../../shared/api/routes.ts';
import type { ClusterEvent } from '../../shared/api/schemas.ts';
import type { State } from '../core/state/state.ts';
import { MAX_AUDIT_ENTRIES, MAX_EVENTS } from '../core/state/transaction.ts';
import type { Loop } from '../loop.ts';
import { type LineWriter, onEachCommit } from './streaming.ts';

/** One page is all that the manager buffers for a client that has stopped reading. */
const PAGE_SIZE = 100;

/** Numbered entries, of which the state keeps the latest `size`. */
interface EventSource {
  size: number;
  last(state: State): number;
  at(state: State, sequence: string): ClusterEvent | undefined;
}

export const EVENT_LOG: EventSource = {
  size: MAX_EVENTS,
  last: (state) => state.lastEventSequence,
  at: (state, sequence) => state.events.get(sequence),
};

export const AUDIT_TRAIL: EventSource = {
  size: MAX_AUDIT_ENTRIES,
  last: (state) => state.lastAuditSequence,
  at: (state, sequence) => state.audit.get(sequence),
};

/** The next entries that are still kept, oldest first. */
function pageAfter(state: State, source: EventSource, after: number): ClusterEvent[] {
  const first = Math.max(after, source.last(state) - source.size) + 1;
  return Array.from({ length: PAGE_SIZE }, (_, index) => source.at(state, String(first + index)) ?? []).flat();
}

/** Returns what writes the entries that `query` asks for. */
export function sendEvents(
  loop: Loop,
  source: EventSource,
  query: QueryOf<'GET /v1/events'>,
): (writer: LineWriter<ClusterEvent>) => Promise<void> {
  return async ({ write, signal }) => {
    const lastAtStart = await loop.read(source.last);
    // A client that was following before a restore may ask for a number that the cluster has yet to reach again.
    let after = Math.min(lastAtStart, Math.max(query.after ?? 0, lastAtStart - (query.limit ?? source.size)));
    const writeUpTo = async (last: number): Promise<void> => {
      while (after < last) {
        const page = await loop.read((state) => pageAfter(state, source, after));
        after = page.at(-1)?.sequence ?? after + PAGE_SIZE;
        await write(page);
      }
    };
    await writeUpTo(lastAtStart);
    if (query.follow) await onEachCommit(loop, signal, async () => writeUpTo(await loop.read(source.last)));
  };
}
