import { CLUSTER_KEY, storedKey } from '../codec.ts';
import { EVENTS, type Position, positionAfter, START } from '../position.ts';
import type { Etcd } from './connection.ts';
import { RECORDS } from './store.ts';

/** How far the store has got, as anyone may read it. Only the events from `known` on are gone through. */
export async function readPosition(etcd: Etcd, known: Position): Promise<Position> {
  const events = { ...etcd.span(RECORDS + EVENTS), key: etcd.key(RECORDS + storedKey('event', `${known.sequence}`)) };
  const success = [
    { request_range: { key: etcd.key(RECORDS + CLUSTER_KEY) } },
    { request_range: { ...events, sort_order: 'Descend', sort_target: 'Key', limit: 1, keys_only: true } } as const,
  ];
  const { responses } = await etcd.ask((client, options) => client.kv.txn({ success }, options), 1000);
  const entries = responses.flatMap(({ response_range }) => response_range.kvs);
  return positionAfter(
    START,
    entries.map((entry) => ({ key: etcd.nameOf(entry).slice(RECORDS.length), value: String(entry.value) })),
  );
}
