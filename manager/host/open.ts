import { existsSync } from 'node:fs';
import { join } from 'node:path';
import type { Clock } from '../../shared/clock.ts';
import { messageOf } from '../../shared/errors.ts';
import type { Log } from '../../shared/log.ts';
import { newSecret } from '../../shared/token.ts';
import { Loop } from '../loop.ts';
import { Random } from '../random.ts';
import type { State } from '../state/state.ts';
import { loadState } from '../store/codec.ts';
import type { Store } from '../store/store.ts';
import { hasCa, hashOfCa, makeCa, readCa } from './authority.ts';
import type { KeyAndCert } from './certificates.ts';
import { openVault, type Vault } from './vault.ts';

export interface OpenCluster {
  state: State;
  loop: Loop;
  ca: KeyAndCert;
  vault: Vault;
}

const STATE_LOST =
  'the CA is there but the state is gone. Give the --store that it had, restore state.mdb or a backup, or remove the folder to start a new cluster';

/** The state is made first, then the CA, then the note that both are there. So a crash at any point can be resumed. */
async function caOf(folder: string, state: State, loop: Loop): Promise<KeyAndCert> {
  if (state.clusters.size === 0) {
    if (hasCa(folder)) throw new Error(STATE_LOST);
    await loop.submit((turn) => turn.state.clusters.put({ id: turn.random.id(), epoch: 0 }));
  }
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

/** A lost store is never replaced by an empty one. */
export async function openLocalStore(folder: string): Promise<Store> {
  const path = join(folder, LMDB_FILE);
  try {
    if (hasCa(folder) && !existsSync(path)) throw new Error(STATE_LOST);
    return (await import('../store/lmdb.ts')).openLmdb(path);
  } catch (error) {
    throw cannotOpen(folder, error);
  }
}

/** Opens the cluster in a store and a manager's folder, or makes one if both are empty. */
export async function openCluster(folder: string, store: Store, clock: Clock, log: Log): Promise<OpenCluster> {
  try {
    const state = await loadState(store);
    const loop = new Loop({ state, store, clock, log, random: new Random(newSecret()) });
    return { state, loop, ca: await caOf(folder, state, loop), vault: await openVault(folder, state, loop) };
  } catch (error) {
    throw cannotOpen(folder, error);
  }
}
