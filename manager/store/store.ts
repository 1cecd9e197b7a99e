export interface Write {
  key: string;
  /** Undefined deletes the key. */
  value: string | undefined;
}

/** An ordered key-value store, kept narrow so that another can stand in for LMDB. */
export interface Store {
  /** Every entry whose key starts with `prefix`, in key order. */
  range(prefix: string): Promise<Iterable<{ key: string; value: string }>>;
  /** Applies all of the writes or none, and resolves only once they would survive a power cut. */
  commit(writes: Write[]): Promise<void>;
  close(): Promise<void>;
}
