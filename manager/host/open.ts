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
import { openLmdb } from '../store/lmdb.ts';
import type { Store } from '../store/store.ts';
import { hasCa, hashOfCa, makeCa, readCa } from './authority.ts';
import type { KeyAndCert } from './certificates.ts';
import { openVault, type Vault } from './vault.ts';

export interface OpenCluster {
  store: Store;
  state: State;
  loop: Loop;
  ca: KeyAndCert;
  vault: Vault;
}

const STATE_LOST =
  'the CA is there but the state is gone. Restore state.mdb, or remove the folder to start a new cluster';

/** The state is made first, then the CA, then the note that both are there. So a crash at any point can be resumed. */
async function caOf(folder: string, state: State, loop: Loop): Promise<KeyAndCert> {
  if (state.clusters.size === 0) {
    if (hasCa(folder)) throw new Error(STATE_LOST);
    await loop.submit((turn) => turn.state.clusters.put({ id: turn.random.id(), epoch: 0 }));
  }
  if (state.cluster.caHash) return readCa(folder, state.cluster.caHash);
  const ca = await makeCa(folder);
  await loop.submit(() => state.clusters.put({ ...state.cluster, caHash: hashOfCa(ca) }));
  return ca;
}

/** Opens the cluster in a manager's folder, or makes one in an empty folder. A lost store is never replaced by an empty one. */
export async function openCluster(folder: string, clock: Clock, log: Log): Promise<OpenCluster> {
  const path = join(folder, 'state.mdb');
  let store: Store | undefined;
  try {
    if (hasCa(folder) && !existsSync(path)) throw new Error(STATE_LOST);
    store = openLmdb(path);
    const state = await loadState(store);
    const loop = new Loop({ state, store, clock, log, random: new Random(newSecret()) });
    return { store, state, loop, ca: await caOf(folder, state, loop), vault: await openVault(folder, state, loop) };
  } catch (error) {
    await store?.close();
    throw new Error(`can't open the cluster in ${folder}: ${messageOf(error)}`);
  }
}
