// Encrypts ("seals") every record whole on its way into a store, so that no field can be missed. The format stays in
// clear, and so do four fields of the cluster's record, which standbys and 0.6.0 read before they have a key.

import { CLUSTER_KEY, FORMAT_KEY, readCluster } from './codec.ts';
import { Damaged, type Entry, type Store, type Write } from './store.ts';

const SPECS = 'spec/';

/** The operations of the cluster's sealing key that the store needs. */
export interface Sealer {
  readonly keyHash: string;
  seal(plain: string): string;
  /** Throws if the text was altered, or sealed under another key. */
  open(sealed: string): Buffer;
  digest(plain: string): string;
}

/**
 * A spec's id is a plain hash of its content, against which a weak password could be guessed. So a spec is stored under
 * a keyed digest of it.
 */
function keyInStore(key: string, sealer: Sealer): string {
  return key.startsWith(SPECS) ? SPECS + sealer.digest(key) : key;
}

function sealValue({ key, value }: Entry, sealer: Sealer): string {
  if (key === FORMAT_KEY) return value;
  if (key !== CLUSTER_KEY) return sealer.seal(value);
  const { id, epoch, caHash } = readCluster(value);
  return JSON.stringify({ id, epoch, caHash, sealingKeyHash: sealer.keyHash, sealed: sealer.seal(value) });
}

export function sealEntry(entry: Entry, sealer: Sealer): Entry {
  return { key: keyInStore(entry.key, sealer), value: sealValue(entry, sealer) };
}

function openEntry({ key, value }: Entry, sealer: Sealer): Entry {
  if (key === FORMAT_KEY) return { key, value };
  try {
    const plain = sealer.open(key === CLUSTER_KEY ? JSON.parse(value).sealed : value).toString();
    return { key: key.startsWith(SPECS) ? SPECS + JSON.parse(plain).id : key, value: plain };
  } catch {
    throw new Damaged(`the record ${key} is damaged: it is not as it was sealed`);
  }
}

/** Whether a store's records are sealed, judged by the cluster's record as it is stored. */
export function isSealed(clusterRecord: string): boolean {
  return 'sealed' in readCluster(clusterRecord);
}

/**
 * Wraps a store so that callers read and write records in clear while it holds them sealed. Since their keys are
 * digests, specs can only be read all together, and in no order.
 */
export function sealedStore(store: Store, sealer: Sealer): Store {
  const sealWrite = ({ key, value }: Write): Write =>
    value === undefined ? { key: keyInStore(key, sealer), value } : sealEntry({ key, value }, sealer);
  return {
    async range(prefix) {
      const entries = await store.range(prefix);
      return {
        *[Symbol.iterator]() {
          for (const entry of entries) yield openEntry(entry, sealer);
        },
      };
    },
    commit: async (writes) => store.commit(writes.map(sealWrite)),
    close: () => store.close(),
  };
}
