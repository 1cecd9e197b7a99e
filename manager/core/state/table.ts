import type { Change, Kind, Records } from './records.ts';

/** Brings indexes up to date after a row was added, replaced or removed. */
export type Reindex<Row> = (before: Row | undefined, after: Row | undefined) => void;

/** The records of one kind. Every write updates the indexes and goes into the journal, so that it can be undone. */
export class Table<K extends Kind> {
  private readonly rows = new Map<string, Records[K]>();
  private readonly kind: K;
  private readonly journal: Change[];
  private readonly keyOf: (row: Records[K]) => string;
  private readonly reindex: Reindex<Records[K]> | undefined;

  constructor(kind: K, journal: Change[], keyOf: (row: Records[K]) => string, reindex?: Reindex<Records[K]>) {
    this.kind = kind;
    this.journal = journal;
    this.keyOf = keyOf;
    this.reindex = reindex;
  }

  get size(): number {
    return this.rows.size;
  }

  get(key: string | undefined): Records[K] | undefined {
    return key === undefined ? undefined : this.rows.get(key);
  }

  keys(): IterableIterator<string> {
    return this.rows.keys();
  }

  values(): IterableIterator<Records[K]> {
    return this.rows.values();
  }

  put(row: Records[K]): Records[K] {
    this.write(this.keyOf(row), row);
    return row;
  }

  delete(key: string): void {
    if (this.rows.has(key)) this.write(key, undefined);
  }

  /** Sets a row without a journal entry. Only for loading from the store and for undoing. */
  restore(key: string, row: Records[K] | undefined): void {
    this.set(key, this.rows.get(key), row);
  }

  private write(key: string, after: Records[K] | undefined): void {
    const before = this.rows.get(key);
    this.journal.push({ kind: this.kind, key, before, after } as Change);
    this.set(key, before, after);
  }

  private set(key: string, before: Records[K] | undefined, after: Records[K] | undefined): void {
    if (after === undefined) this.rows.delete(key);
    else this.rows.set(key, after);
    this.reindex?.(before, after);
  }
}

const NO_ROWS: ReadonlyMap<never, never> = new Map<never, never>();

/** A two-level index: rows by group and then by id, such as tasks by node. An empty group takes no memory. */
export class MultiMap<Row, Id = string> {
  private readonly groups = new Map<string, Map<Id, Row>>();

  of(group: string): ReadonlyMap<Id, Row> {
    return this.groups.get(group) ?? NO_ROWS;
  }

  names(): IterableIterator<string> {
    return this.groups.keys();
  }

  delete(group: string): void {
    this.groups.delete(group);
  }

  /** Moves a row from one group to another. Leave `from` undefined to only add the row, or `to` to only remove it. */
  move(id: Id, row: Row | undefined, from: string | undefined, to: string | undefined): void {
    if (from !== undefined && from !== to) {
      const rows = this.groups.get(from);
      if (rows?.delete(id) && rows.size === 0) this.groups.delete(from);
    }
    if (to === undefined || row === undefined) return;
    const rows = this.groups.get(to);
    if (rows) rows.set(id, row);
    else this.groups.set(to, new Map([[id, row]]));
  }

  /** Like `move`, for a row that is in several groups at once. */
  moveAll(id: Id, row: Row | undefined, from: string[], to: string[]): void {
    for (const group of from) this.move(id, undefined, group, undefined);
    for (const group of to) this.move(id, row, undefined, group);
  }
}

/** `Map.groupBy`, which Node 20 lacks. */
export function groupBy<Item>(items: Iterable<Item>, keyOf: (item: Item) => string): Map<string, Item[]> {
  const groups = new Map<string, Item[]>();
  for (const item of items) {
    const key = keyOf(item);
    const group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return groups;
}
