import type { Change, Kind, Records } from './records.ts';

export type Reindex<Row> = (before: Row | undefined, after: Row | undefined) => void;

/** The records of one kind. Every write keeps the indexes true and is noted in the journal, so it can be undone. */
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

  /** Sets a row with no entry in the journal: for loading, and for undoing. */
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

/** Rows by id within a group, such as the tasks of a node. An empty group takes no memory. */
export class Groups<Row, Id = string> {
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

  /** Files a row under `to` instead of `from`. Either may be no group at all. */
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
}
