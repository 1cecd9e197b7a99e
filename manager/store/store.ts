export interface Entry {
  key: string;
  value: string;
}

export interface Write {
  key: string;
  /** Undefined deletes the key. */
  value: string | undefined;
}

/** A commit that may or may not have counted. The store takes no more, and has to be opened and read again. */
export class OutcomeUnknown extends Error {}

/** The store holds something else than what was written to it. The message says what, of "it". */
export class Damaged extends Error {}

/** An ordered key-value store, kept narrow so that LMDB and etcd can stand in for each other. */
export interface Store {
  /** Every entry whose key starts with `prefix`, in key order. */
  range(prefix: string): Promise<Iterable<Entry>>;
  /** Applies all of the writes or none, and resolves only once they would survive a power cut. One at a time. */
  commit(writes: Write[]): Promise<void>;
  close(): Promise<void>;
}

/** LMDB or etcd itself, with nothing around it. */
export interface BareStore extends Store {
  /** Makes these all that it holds, or changes nothing, and gets rid of its copies of what it held as far as it can. */
  rewrite(entries: Entry[]): Promise<void>;
}
