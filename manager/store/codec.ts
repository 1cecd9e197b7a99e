import { messageOf } from '../../shared/errors.ts';
import type { Change, Kind, Records } from '../state/records.ts';
import { State } from '../state/state.ts';
import type { Entry, Store, Write } from './store.ts';

// A record is JSON under the key KIND/ID. One that refers to a spec holds the spec's id.

/** Raised whenever an older manager would misread what a newer one stores. Each has only added to the one before. */
export const FORMAT_VERSION = 3;
const FORMAT_KEY = 'format';

/** The journal with one change for each record, and none for a record that came and went. */
export function netChanges(journal: readonly Change[]): Change[] {
  const byKind = new Map<Kind, Map<string, Change>>();
  for (const change of journal) {
    const net = byKind.get(change.kind) ?? new Map<string, Change>();
    const first = net.get(change.key);
    byKind.set(change.kind, net.set(change.key, first ? ({ ...change, before: first.before } as Change) : change));
  }
  return [...byKind.values()].flatMap((net) => [...net.values()]).filter(({ before, after }) => before !== after);
}

/** Padded so that events load oldest first. */
function storedKey(kind: Kind, key: string): string {
  return `${kind}/${kind === 'event' ? key.padStart(16, '0') : key}`;
}

function toStored(record: Records[Kind]): string {
  return JSON.stringify('spec' in record ? { ...record, spec: record.spec.id } : record);
}

export function toWrite({ kind, key, after }: Change): Write {
  return { key: storedKey(kind, key), value: after && toStored(after) };
}

/** All that a store would hold of the state as it is now, however much later it is gone through. */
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

function fromStored<K extends Kind>(state: State, value: string): Records[K] {
  const record = JSON.parse(value);
  if ('spec' in record) {
    record.spec = state.specs.get(record.spec);
    if (!record.spec) throw new Error('its spec is missing');
  }
  return record;
}

async function loadTable<K extends Kind>(state: State, store: Pick<Store, 'range'>, kind: K): Promise<void> {
  for (const { key, value } of await store.range(`${kind}/`)) {
    try {
      state.tables[kind].put(fromStored<K>(state, value));
    } catch (error) {
      const cause = error instanceof SyntaxError ? 'it is not JSON' : messageOf(error);
      throw new Error(`the record ${key} is damaged: ${cause}`);
    }
  }
}

/** Refuses a newer format. */
export async function readState(store: Pick<Store, 'range'>): Promise<State> {
  const [format] = await store.range(FORMAT_KEY);
  if (format && !(Number(format.value) <= FORMAT_VERSION)) {
    throw new Error(
      `it has format ${format.value}, and this Berth reads up to format ${FORMAT_VERSION}; upgrade Berth`,
    );
  }
  const state = new State();
  for (const kind of Object.keys(state.tables) as Kind[]) await loadTable(state, store, kind);
  state.journal.length = 0;
  return state;
}

/** Reads a store whole, and then marks it with today's format. */
export async function loadState(store: Store): Promise<State> {
  const state = await readState(store);
  const [format] = await store.range(FORMAT_KEY);
  if (format?.value !== String(FORMAT_VERSION))
    await store.commit([{ key: FORMAT_KEY, value: String(FORMAT_VERSION) }]);
  return state;
}
