// The manager as the CLI sees it. Each function loads its code only when called, so importing this file costs a command
// nothing.
import type { Plan } from '../shared/api/schemas.ts';
import type { StackSpec } from '../shared/model/spec.ts';
import type { restoreFromRepository as fromRepository, Restored } from './cluster/restore.ts';
import type { ManagerOptions, RunningManager } from './cluster/start.ts';
import type { EtcdOptions } from './store/etcd/connection.ts';
import type { BackupOptions } from './workers/backup/schedule.ts';

export type { BackupOptions, EtcdOptions, ManagerOptions, Restored, RunningManager };

export async function startManager(options: ManagerOptions): Promise<RunningManager> {
  return (await import('./cluster/start.ts')).startManager(options);
}

/** Throws InputError unless the files are a certificate and its key. */
export async function checkCertificate(files: NonNullable<ManagerOptions['certificate']>): Promise<void> {
  return (await import('./cluster/pki/public-certificate.ts')).checkCertificate(files);
}

/**
 * Plans without a cluster, on nodes as `node ls --json` prints them. Throws InputError with the JSON path of what is
 * wrong.
 */
export async function planOffline(stack: StackSpec, nodes: unknown): Promise<Plan> {
  return (await import('./core/plan/offline.ts')).planOffline(stack, nodes);
}

/** Loads a decrypted backup into the data directory's store, or into etcd. */
export async function restoreBackup(content: Buffer, dataDir: string, etcd?: EtcdOptions): Promise<Restored> {
  return (await import('./cluster/restore.ts')).restoreBackup(content, dataDir, etcd);
}

/** Loads the cluster's state from a repository of snapshots. */
export async function restoreFromRepository(...args: Parameters<typeof fromRepository>): Promise<Restored> {
  return (await import('./cluster/restore.ts')).restoreFromRepository(...args);
}
