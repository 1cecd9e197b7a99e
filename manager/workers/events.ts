// `berth events`: streams the event log or the audit trail to a client.
import type { QueryOf } from '../../shared/api/routes.ts';
import type { ClusterEvent } from '../../shared/api/schemas.ts';
import { findScope } from '../core/state/find.ts';
import type { State } from '../core/state/state.ts';
import { MAX_AUDIT_ENTRIES, MAX_EVENTS } from '../core/state/transaction.ts';
import type { Loop } from '../loop.ts';
import { type LineWriter, onEachCommit } from './streaming.ts';

/** One page is all that the manager buffers for a client that has stopped reading. */
const PAGE_SIZE = 100;

type Query = QueryOf<'GET /v1/events'>;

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

/** Tells the entries that a query asks for. A stack or service that has been removed is known by its entries. */
function selectorOf(
  state: State,
  source: EventSource,
  { of, sinceMs = -Infinity }: Query,
): (entry: ClusterEvent) => boolean {
  const isRecent = ({ time }: ClusterEvent): boolean => Date.parse(time) >= sinceMs;
  if (of === undefined) return isRecent;
  const isNamed = (entry: ClusterEvent | undefined): boolean => entry?.stack === of || entry?.service === of;
  const isDeployed = state.services.get(of) ?? state.servicesByStack.of(of).size > 0;
  if (!isDeployed && allOf(state, source).some(isNamed)) return (entry) => isRecent(entry) && isNamed(entry);
  const { stack, service } = findScope(state, of);
  return (entry) => isRecent(entry) && (service ? entry.service === service.name : entry.stack === stack);
}

function allOf(state: State, source: EventSource): ClusterEvent[] {
  const first = source.last(state) - source.size + 1;
  return Array.from({ length: source.size }, (_, index) => source.at(state, String(first + index)) ?? []).flat();
}

/** Checks a query, and returns what writes the entries that it asks for. */
export async function sendEvents(
  loop: Loop,
  source: EventSource,
  query: Query,
): Promise<(writer: LineWriter<ClusterEvent>) => Promise<void>> {
  const { isWanted, lastAtStart, start } = await loop.read((state) => {
    const [isWanted, lastAtStart] = [selectorOf(state, source, query), source.last(state)];
    const newestSkipped =
      query.limit === undefined
        ? undefined
        : allOf(state, source)
            .filter(isWanted)
            .at(-query.limit - 1);
    return { isWanted, lastAtStart, start: newestSkipped?.sequence ?? Math.max(0, lastAtStart - source.size) };
  });
  return async ({ write, signal }) => {
    // A client that was following before a restore may ask for a number that the cluster has yet to reach again.
    let after = Math.min(lastAtStart, Math.max(query.after ?? 0, start));
    const writeUpTo = async (last: number): Promise<void> => {
      while (after < last) {
        const page = await loop.read((state) => pageAfter(state, source, after));
        after = page.at(-1)?.sequence ?? after + PAGE_SIZE;
        await write(page.filter(isWanted));
      }
    };
    await writeUpTo(lastAtStart);
    if (query.follow) await onEachCommit(loop, signal, async () => writeUpTo(await loop.read(source.last)));
  };
}
