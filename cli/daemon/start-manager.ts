import { resolve } from 'node:path';
import { Option } from 'commander';
import type { ManagerOptions, RunningManager } from '../../manager/index.ts';
import { InputError } from '../../shared/util/errors.ts';
import { readToken } from '../client/credential.ts';
import { nonEmpty } from '../flags.ts';
import { type BackupFlags, backupOptions, backupSettings } from './backup-flags.ts';
import { type ManagerFlags, managerOptions, managerSettings } from './flags.ts';
import type { Daemon } from './lifetime.ts';
import { electionOptions, etcdSettings, type StoreFlags, storeOptions } from './store-flags.ts';

// What `berth manager` and `berth up` have in common.

export type AllManagerFlags = ManagerFlags & StoreFlags & BackupFlags & CertificateFlags & { join?: string };

export function allManagerOptions(): Option[] {
  const join = new Option('--join <token>', 'a manager token, to be a standby; needed at the first start only');
  return [
    ...managerOptions(),
    ...storeOptions(),
    ...electionOptions(),
    join.argParser(nonEmpty),
    ...backupOptions(),
    ...certificateOptions(),
  ];
}

/** Throws InputError, having changed nothing. */
export async function readManagerFlags(flags: AllManagerFlags): Promise<Omit<ManagerOptions, 'dataDir' | 'log'>> {
  const { join } = flags;
  if (join !== undefined) readToken(join, '--join');
  return {
    ...managerSettings(flags),
    etcd: await etcdSettings(flags),
    backups: await backupSettings(flags),
    certificate: certificateSettings(flags),
    join,
  };
}

export async function runManager(daemon: Daemon, options: ManagerOptions): Promise<RunningManager> {
  const { startManager } = await import('../../manager/index.ts');
  const manager = await startManager(options);
  daemon.onStop(() => manager.stop());
  daemon.failOn(manager.failed);
  return manager;
}

export interface CertificateFlags {
  tlsCert?: string;
  tlsKey?: string;
}

export function certificateOptions(): Option[] {
  return [
    new Option('--tls-cert <file>', 'a certificate and its chain, in PEM, for browsers that come by one of its names'),
    new Option('--tls-key <file>', "that certificate's key"),
  ].map((option) => option.argParser(nonEmpty));
}

export function certificateSettings({ tlsCert, tlsKey }: CertificateFlags): ManagerOptions['certificate'] {
  if (tlsCert === undefined && tlsKey === undefined) return undefined;
  if (tlsCert === undefined || tlsKey === undefined) throw new InputError('give both --tls-cert and --tls-key');
  return { certFile: resolve(tlsCert), keyFile: resolve(tlsKey) };
}
