// Converts between the state and a store. Each record is JSON under the key KIND/ID, and a record that refers to a spec
// holds only the spec's id.

import { messageOf } from '../../shared/util/errors.ts';
import type { Change, Cluster, Kind, Records } from '../core/state/records.ts';
import { State } from '../core/state/state.ts';
import { cleanOldReasons } from './format-3.ts';
import { Damaged, type Entry, type Store, type Write } from './store.ts';

/**
 * Raise this whenever an older manager would misread what a newer one stores. From 4 on, records are sealed
 * (sealed.ts).
 */
export const FORMAT_VERSION = 4;
/** The format of 0.6.0, the first release. */
const OLDEST_FORMAT = 3;
const CLEAN_REASONS_SINCE = 4;
export const FORMAT_KEY = 'format';
export const CLUSTER_KEY = 'cluster/this';

/** Collapses a journal to one change for each record. A record that was created and deleted again has none. */
export function netChanges(journal: readonly Change[]): Change[] {
  const byKind = new Map<Kind, Map<string, Change>>();
  for (const change of journal) {
    const net = byKind.get(change.kind) ?? new Map<string, Change>();
    const first = net.get(change.key);
    byKind.set(change.kind, net.set(change.key, first ? ({ ...change, before: first.before } as Change) : change));
  }
  return [...byKind.values()].flatMap((net) => [...net.values()]).filter(({ before, after }) => before !== after);
}

/** An event's number is padded, so that events load oldest first. */
export function storedKey(kind: Kind, key: string): string {
  return `${kind}/${kind === 'event' ? key.padStart(16, '0') : key}`;
}

function toStored(record: Records[Kind]): string {
  return JSON.stringify('spec' in record ? { ...record, spec: record.spec.id } : record);
}

export function toWrite({ kind, key, after }: Change): Write {
  return { key: storedKey(kind, key), value: after && toStored(after) };
}

/**
 * Everything that a store would hold of the state. The records are captured now and encoded lazily, so the state may
 * change while the result is iterated.
 */
export function entriesOf(state: State): Iterable<Entry> {
  const tables = (Object.keys(state.tables) as Kind[]).map((kind) => ({
    kind,
    keys: [...state.tables[kind].keys()],
    records: [...state.tables[kind].values()],
  }));
  return (function* (): Generator<Entry> {
    yield { key: FORMAT_KEY, value: String(FORMAT_VERSION) };
    for (const { kind, keys, records } of tables)
      for (const [index, record] of records.entries())
        yield { key: storedKey(kind, keys[index] ?? ''), value: toStored(record) };
  })();
}

/** Parses a stored record and hands it to `read`. Any failure is reported as damage to that record. */
function parseRecord<Result>(key: string, value: string, read: (record: Record<string, unknown>) => Result): Result {
  try {
    const record = JSON.parse(value);
    if (record?.constructor !== Object) throw new Error('it is no record');
    return read(record);
  } catch (error) {
    // Don't pass on the JSON parser's message: it quotes the record, which may hold a password.
    const cause = error instanceof SyntaxError ? 'it is not JSON' : messageOf(error);
    throw new Damaged(`the record ${key} is damaged: ${cause}`);
  }
}

export function readCluster(value: string): Cluster {
  return parseRecord(CLUSTER_KEY, value, (record) => {
    if (typeof record.id !== 'string' || !Number.isInteger(record.epoch)) throw new Error('it has no id or no epoch');
    return record as unknown as Cluster;
  });
}

async function loadTable<K extends Kind>(state: State, store: Pick<Store, 'range'>, kind: K): Promise<void> {
  for (const { key, value } of await store.range(`${kind}/`)) {
    parseRecord(key, value, (record) => {
      if ('spec' in record) {
        record.spec = state.specs.get(record.spec as string);
        if (!record.spec) throw new Error('its spec is missing');
      }
      state.tables[kind].put(record as unknown as Records[K]);
      if (storedKey(kind, String(state.journal.at(-1)?.key)) !== key) throw new Error('it is not what its key names');
    });
  }
}

/** Reads the store's format, and throws if this version can't open it. A new store is unmarked, and gives 0. */
export async function readFormat(store: Pick<Store, 'range'>): Promise<number> {
  const [entry] = await store.range(FORMAT_KEY);
  if (!entry) return 0;
  if (!/^\d{1,9}$/.test(entry.value)) throw new Damaged(`the record ${FORMAT_KEY} is no number`);
  const format = Number(entry.value);
  if (format > FORMAT_VERSION)
    throw new Error(`it has format ${format}, and this Berth reads up to format ${FORMAT_VERSION}; upgrade Berth`);
  if (format < OLDEST_FORMAT)
    throw new Error(
      `it has format ${format}, from a build before Berth 0.6.0, and no release reads that; start a new cluster in another data directory, and deploy the stacks again`,
    );
  return format;
}

/** Reads a whole store into a new state, and writes nothing. */
export async function readState(store: Pick<Store, 'range'>): Promise<State> {
  const format = await readFormat(store);
  const state = new State();
  for (const kind of Object.keys(state.tables) as Kind[]) await loadTable(state, store, kind);
  if (format < CLEAN_REASONS_SINCE) cleanOldReasons(state);
  state.journal.length = 0;
  return state;
}

/** Reads a whole store, and then marks it with the current format, unless `check` throws. */
export async function loadState(store: Store, check?: (state: State) => void): Promise<State> {
  const state = await readState(store);
  check?.(state);
  if ((await readFormat(store)) !== FORMAT_VERSION)
    await store.commit([{ key: FORMAT_KEY, value: String(FORMAT_VERSION) }]);
  return state;
}
