export interface Entry {
  key: string;
  value: string;
}

export interface Write {
  key: string;
  /** Undefined deletes the key. */
  value: string | undefined;
}

/** A commit may or may not have been applied. The store takes no more commits, and has to be opened and read again. */
export class OutcomeUnknown extends Error {}

/** The store holds something other than what was written to it. The message is shown after "FILE is damaged: ". */
export class Damaged extends Error {}

/** An ordered key-value store. The interface is narrow so that both LMDB and etcd can implement it. */
export interface Store {
  /** Every entry whose key starts with `prefix`, in key order. */
  range(prefix: string): Promise<Iterable<Entry>>;
  /**
   * Applies all of the writes or none, and resolves only once they would survive a power cut. Commits must not overlap.
   */
  commit(writes: Write[]): Promise<void>;
  close(): Promise<void>;
}

/** LMDB or etcd itself, without the sealing wrapper. */
export interface BareStore extends Store {
  /** Atomically replaces the store's whole content, and erases its copies of the old content as far as it can. */
  rewrite(entries: Entry[]): Promise<void>;
}
