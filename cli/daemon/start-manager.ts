// Starting a manager from its flags, which `berth manager`, `berth up` and `berth install` have in common.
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

export type AllManagerFlags = ManagerFlags & StoreFlags & BackupFlags & CertificateFlags & { join?: string };

export function allManagerOptions(): Option[] {
  const join = new Option(
    '--join <token>',
    'a token from `berth token manager`, to join as a standby; needed only at the first start',
  );
  return [
    ...managerOptions(),
    ...storeOptions(),
    ...electionOptions(),
    join.argParser(nonEmpty),
    ...backupOptions(),
    ...certificateOptions(),
  ];
}

/** Checks the flags and reads the files that they name. It changes nothing, and throws InputError. */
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

interface CertificateFlags {
  tlsCert?: string;
  tlsKey?: string;
}

function certificateOptions(): Option[] {
  return [
    new Option('--tls-cert <file>', 'a PEM certificate and chain, served to browsers that use one of its names'),
    new Option('--tls-key <file>', 'the private key for --tls-cert'),
  ].map((option) => option.argParser(nonEmpty));
}

function certificateSettings({ tlsCert, tlsKey }: CertificateFlags): ManagerOptions['certificate'] {
  if (tlsCert === undefined && tlsKey === undefined) return undefined;
  if (tlsCert === undefined || tlsKey === undefined) throw new InputError('give both --tls-cert and --tls-key');
  return { certFile: resolve(tlsCert), keyFile: resolve(tlsKey) };
}
