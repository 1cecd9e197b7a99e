// Opens a cluster's store and keys, or creates them. A cluster that is lost or damaged is never replaced by an empty
// one.
import { existsSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { newSecret } from '../../shared/api/token.ts';
import type { Clock } from '../../shared/util/clock.ts';
import { messageOf } from '../../shared/util/errors.ts';
import type { Log } from '../../shared/util/log.ts';
import { Random } from '../core/state/random.ts';
import type { State } from '../core/state/state.ts';
import { Loop } from '../loop.ts';
import { CLUSTER_KEY, entriesOf, loadState, readCluster, readFormat, readState } from '../store/codec.ts';
import { isSealed, sealEntry, sealedStore } from '../store/sealed.ts';
import { type BareStore, Damaged, type Store } from '../store/store.ts';
import { openVault, type Vault, vaultOf } from '../workers/secrets/vault.ts';
import { hasCa, hashOfCa, makeCa, readCa } from './pki/authority.ts';
import type { KeyAndCert } from './pki/certificates.ts';

export interface OpenCluster {
  state: State;
  loop: Loop;
  ca: KeyAndCert;
  vault: Vault;
}

const STATE_LOST =
  'the CA is there but the state is gone. Give the --store that it had, restore state.mdb or a backup, or move the folder away to start a new cluster';

/** A store with no cluster may become a new cluster only if nothing shows that there has been one. */
function checkIsWhole(folder: string, state: State): void {
  if (state.clusters.size > 0) return;
  if (Object.values(state.tables).some((table) => table.size > 0))
    throw new Damaged("the cluster's own record is gone");
  if (hasCa(folder)) throw new Error(STATE_LOST);
}

/**
 * A new cluster gets its record, then its CA's files, then the CA's hash in the record. A crash at any point can be
 * resumed.
 */
async function openCa(folder: string, state: State, loop: Loop): Promise<KeyAndCert> {
  if (state.clusters.size === 0) await loop.submit((tx) => tx.state.clusters.put({ id: tx.random.id(), epoch: 0 }));
  if (state.cluster.caHash) {
    const ca = await readCa(folder);
    if (hashOfCa(ca) !== state.cluster.caHash) throw new Error('ca.crt is not the CA of the cluster in this store');
    return ca;
  }
  const ca = await makeCa(folder);
  await loop.submit(() => state.clusters.put({ ...state.cluster, caHash: hashOfCa(ca) }));
  return ca;
}

export const LMDB_FILE = 'state.mdb';

function cannotOpen(folder: string, error: unknown): Error {
  return new Error(`can't open the cluster in ${folder}: ${messageOf(error)}`, { cause: error });
}

export function damageIn(error: unknown): Damaged | undefined {
  return [error, (error as Error).cause].find((cause) => cause instanceof Damaged);
}

/** If the error is damage to the store, returns one that names the file and says what to do. */
export function explainLmdbDamage(folder: string, error: unknown): unknown {
  const damage = damageIn(error);
  const wayOut =
    'It was left as it is, and containers run on. Move it away, and load a backup with "berth restore FILE"';
  return damage ? new Error(`${join(folder, LMDB_FILE)} is damaged: ${damage.message}. ${wayOut}`) : error;
}

/**
 * Wraps a store so that its records are encrypted. A store from before format 4 holds them in clear: it is rewritten
 * first, and `onRewritten` is called. Throws rather than write with a key that is not the cluster's.
 */
export async function openSealed(folder: string, bare: BareStore, onRewritten?: () => Promise<void>): Promise<Store> {
  await readFormat(bare);
  const [record] = await bare.range(CLUSTER_KEY);
  const vault = await vaultOf(folder, record && readCluster(record.value));
  if (record && !isSealed(record.value)) {
    await bare.rewrite(Array.from(entriesOf(await readState(bare)), (entry) => sealEntry(entry, vault)));
    await onRewritten?.();
  }
  return sealedStore(bare, vault);
}

async function openSealedFile(folder: string, path: string): Promise<Store> {
  const { openLmdb } = await import('../store/lmdb.ts').catch((error: unknown) => {
    const cure = 'If Berth came here from a manager of another architecture, install its package with npm';
    throw new Error(`LMDB can't be loaded. ${cure}: ${messageOf(error)}`);
  });
  const bare = await openLmdb(path);
  try {
    return await openSealed(folder, bare);
  } catch (error) {
    await bare.close();
    throw error;
  }
}

/**
 * Encrypts the LMDB file that a restore into etcd has set aside. No manager opens it again, so it would stay in clear.
 */
export async function sealRetiredLmdb(folder: string, log: Log): Promise<void> {
  const path = join(folder, `${LMDB_FILE}.before-etcd`);
  if (!existsSync(path)) return;
  await openSealedFile(folder, path).then(
    (store) => store.close(),
    (error: unknown) => log.warn({}, `can't seal ${path}, so remove it if it is not needed: ${messageOf(error)}`),
  );
  rmSync(`${path}-lock`, { force: true });
}

/** Opens the LMDB file, and creates it only if the folder has no CA yet. */
export async function openLocalStore(folder: string): Promise<Store> {
  const path = join(folder, LMDB_FILE);
  try {
    if (hasCa(folder) && !existsSync(path)) throw new Error(STATE_LOST);
    // The very first start was cut short.
    if (!hasCa(folder) && statSync(path, { throwIfNoEntry: false })?.size === 0) rmSync(path);
    return await openSealedFile(folder, path);
  } catch (error) {
    throw cannotOpen(folder, error);
  }
}

/** Opens the cluster in a store and a manager's folder, or makes one if both are empty. */
export async function openCluster(folder: string, store: Store, clock: Clock, log: Log): Promise<OpenCluster> {
  let loop: Loop | undefined;
  try {
    const state = await loadState(store, (found) => checkIsWhole(folder, found));
    loop = new Loop({ state, store, clock, log, random: new Random(newSecret()) });
    return { state, loop, ca: await openCa(folder, state, loop), vault: await openVault(folder, state, loop) };
  } catch (error) {
    await loop?.stop();
    throw cannotOpen(folder, error);
  }
}
