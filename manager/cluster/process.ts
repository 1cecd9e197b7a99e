// What a manager's process holds from start to exit, and how a start that fails is undone.

import type { TlsOptions } from 'node:tls';
import type { Finding } from '../../shared/protocol/doctor.ts';
import type { Log } from '../../shared/util/log.ts';
import type { Peers } from '../api/context.ts';
import type { NetworkOptions } from '../core/network/set-up.ts';
import type { SwarmSocket } from '../swarm-api/swarm-socket.ts';
import type { BackupOptions } from '../workers/backup/schedule.ts';
import type { TlsListener } from './listener.ts';
import type { ManagerUpgrades } from './manager-upgrades.ts';
import type { KeyAndCert } from './pki/certificates.ts';

/** The parts and settings that a manager has whether it leads or not. They outlast each term. */
export interface ManagerProcess {
  /** The manager's folder in the data directory. */
  folder: string;
  listener: TlsListener;
  swarm: SwarmSocket;
  log: Log;
  peers: Peers;
  upgrades: ManagerUpgrades;
  nodeTimeoutMs: number;
  lookUpImages: boolean;
  updateCheckMinute: number | undefined;
  network: NetworkOptions;
  backups: BackupOptions | undefined;
  examineStore(): Promise<Finding[]>;
  serverCert(ca: KeyAndCert): Promise<TlsOptions>;
}

export type Undo = () => unknown;

/**
 * Runs a set-up that adds to `undos` as it goes. They run, last first, if the set-up fails or when `undo` is called.
 */
export async function undoable<Made>(
  setUp: (undos: Undo[]) => Promise<Made>,
): Promise<[made: Made, undo: () => Promise<void>]> {
  const undos: Undo[] = [];
  const undo = async (): Promise<void> => {
    for (const step of undos.splice(0).reverse()) await step();
  };
  try {
    return [await setUp(undos), undo];
  } catch (error) {
    await undo();
    throw error;
  }
}
