import type { TlsOptions } from 'node:tls';
import type { ManagerView } from '../../shared/api/managers.ts';
import type { Log } from '../../shared/util/log.ts';
import type { NetworkOptions } from '../core/network/set-up.ts';
import type { Token } from '../core/state/records.ts';
import type { SwarmSocket } from '../swarm-api/swarm-socket.ts';
import type { BackupOptions } from '../workers/backup/schedule.ts';
import type { TlsListener } from './listener.ts';
import type { KeyAndCert } from './pki/certificates.ts';

/** The cluster's managers, as this one knows them. The lists are changed in place. */
export interface Peers {
  /** Every manager's, the leader's first. */
  addresses: string[];
  /** The admin tokens in the data directories of those that run, by id. */
  localTokens: Map<string, Token>;
  list(): ManagerView[];
  /** Left out: the store takes one manager only. */
  forget?(manager: ManagerView): Promise<void>;
}

/** What a manager process has whether it leads or not. */
export interface Seat {
  folder: string;
  front: TlsListener;
  swarm: SwarmSocket;
  log: Log;
  peers: Peers;
  nodeTimeoutMs: number;
  lookUpImages: boolean;
  network: NetworkOptions;
  backups: BackupOptions | undefined;
  serverCert(ca: KeyAndCert): Promise<TlsOptions>;
}
