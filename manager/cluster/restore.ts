// `berth restore`: loads a backup, from a file or from a repository of snapshots, into an empty store, while no manager runs.
import { existsSync } from 'node:fs';
import { rename } from 'node:fs/promises';
import { join } from 'node:path';
import type { ManagerKeys } from '../../shared/api/managers.ts';
import type { RepositoryAccess } from '../../shared/model/restic.ts';
import { managerFolder } from '../../shared/util/data-dir.ts';
import { InputError, messageOf } from '../../shared/util/errors.ts';
import { lockFolder } from '../../shared/util/lock.ts';
import { holdRestoredState } from '../core/commands/restore/hold.ts';
import type { State } from '../core/state/state.ts';
import { entriesOf, FORMAT_KEY, readState } from '../store/codec.ts';
import type { EtcdOptions } from '../store/etcd/connection.ts';
import { Damaged, type Entry, type Store } from '../store/store.ts';
import { readContent } from '../workers/backup/content.ts';
import { imagePathOf } from '../workers/images/folder.ts';
import { Vault } from '../workers/secrets/vault.ts';
import { fetchImage, readClusterState } from '../workers/snapshots/cluster-state.ts';
import { Restic } from '../workers/snapshots/restic.ts';
import { LMDB_FILE } from './open.ts';
import { hasCa, hashOfCa, readCa } from './pki/authority.ts';
import { writeKeys } from './pki/keys.ts';

/** What was restored, for the CLI to print. */
export interface Restored {
  clusterId: string;
  backupTakenAt: string;
  nodes: number;
  services: number;
  /** The nodes with the role `manager`, which `berth up` gives the node on the manager's own host. */
  managerNodes: string[];
}

function stateOf(entries: Entry[]): Promise<State> {
  return readState({ range: async (prefix) => entries.filter(({ key }) => key.startsWith(prefix)) });
}

async function withEtcd(options: EtcdOptions, use: (store: Store, where: string) => Promise<void>): Promise<void> {
  const [{ Etcd }, { Candidacy }, { openEtcdStore }] = await Promise.all([
    import('../store/etcd/connection.ts'),
    import('../store/etcd/election.ts'),
    import('../store/etcd/store.ts'),
  ]);
  const where = `etcd under ${options.prefix}`;
  const etcd = new Etcd(options);
  try {
    const candidacy = await Candidacy.open(etcd);
    try {
      const leadership = await candidacy.claim(undefined);
      if (!leadership) throw new InputError(`a manager is running on ${where}; restore into an empty prefix`);
      await use(await openEtcdStore(etcd, leadership), where);
    } finally {
      await candidacy.resign();
    }
  } finally {
    etcd.close();
  }
}

async function withLmdb(path: string, use: (store: Store, where: string) => Promise<void>): Promise<void> {
  const store = await import('../store/lmdb.ts')
    .then(({ openLmdb }) => openLmdb(path))
    .catch((error: unknown) => {
      if (!(error instanceof Damaged)) throw error;
      throw new InputError(`${path} is damaged (${error.message}), and a restore replaces nothing; move it away first`);
    });
  await use(store, path).finally(() => store.close());
}

/** Loads a backup into a store that holds no cluster. It replaces nothing, and can be repeated if it is cut short. */
export async function restoreBackup(
  content: Buffer,
  dataDir: string,
  etcd?: EtcdOptions,
  complete?: (state: State, keys: ManagerKeys) => Promise<void>,
): Promise<Restored> {
  const { heading, entries } = await readContent(content);
  const state = await stateOf(entries).catch((error: unknown) => {
    throw new InputError(`the backup can't be read: ${messageOf(error)}`);
  });
  holdRestoredState(state, Date.now(), heading.takenAtMs);
  const { cluster } = state;

  const folder = managerFolder(dataDir);
  const lmdbPath = join(folder, LMDB_FILE);
  const fill = async (store: Store, where: string): Promise<void> => {
    // Any record counts as a cluster. Otherwise the remains of a damaged cluster would be mixed into the restored one.
    if ([...(await store.range(''))].some(({ key }) => key !== FORMAT_KEY)) {
      const waysOut = etcd ? 'give --store another prefix' : 'move that file away, or give another --data-dir';
      throw new InputError(`${where} holds a cluster, which a restore never replaces; ${waysOut}`);
    }
    await complete?.(state, heading.keys);
    await writeKeys(folder, heading.keys);
    await store.commit([...entriesOf(state)]);
  };
  const unlock = await lockFolder(folder, 'manager');
  try {
    if (hasCa(folder) && hashOfCa(await readCa(folder)) !== cluster.caHash)
      throw new InputError(`${folder} belongs to another cluster; give another --data-dir`);
    await (etcd ? withEtcd(etcd, fill) : withLmdb(lmdbPath, fill));
    // Otherwise a manager that is started without --store would go on from the state as it was before the move to etcd.
    if (etcd && existsSync(lmdbPath)) await rename(lmdbPath, `${lmdbPath}.before-etcd`);
  } finally {
    await unlock();
  }
  const backupTakenAt = new Date(heading.takenAtMs).toISOString();
  const managerNodes = [...state.nodes.values()].flatMap(({ name, role }) => (role === 'manager' ? name : [])).sort();
  return { clusterId: cluster.id, backupTakenAt, nodes: state.nodes.size, services: state.services.size, managerNodes };
}

/** As `restoreBackup`, with the shipped images too. The cluster then has its snapshots where they were found. */
export async function restoreFromRepository(
  access: RepositoryAccess,
  at: { id?: string; atMs?: number },
  dataDir: string,
  etcd?: EtcdOptions,
): Promise<Restored> {
  const [restic, { signal }] = [new Restic(access), new AbortController()];
  const { content, images } = await readClusterState(restic, at, signal);
  return restoreBackup(content, dataDir, etcd, async ({ snapshots: { settings, tables } }, { sealingKey }) => {
    for (const saved of images)
      await fetchImage(restic, saved, imagePathOf(managerFolder(dataDir), saved.image), signal);
    const sealedAccess = new Vault(sealingKey.trim()).seal(JSON.stringify(access));
    if (settings) tables.snapshotSettings.put({ ...settings, repository: restic.shown, sealedAccess });
    // A run that was made up for at once would only fail, since the data has yet to be restored.
    for (const status of [...tables.snapshotStatus.values()])
      tables.snapshotStatus.put({ ...status, triedAtMs: Date.now(), failure: undefined });
  });
}
