// Starts a manager's process: its lock, its port, its local token, and the leadership that begins its terms.

import { encodeToken, newSecret, tokenId } from '../../shared/api/token.ts';
import { MANAGER_SERVER_NAME } from '../../shared/client/dial.ts';
import type { SelfUpgrade } from '../../shared/protocol/upgrade.ts';
import { type Address, formatAddress, parseAddress } from '../../shared/util/address.ts';
import { sha256 } from '../../shared/util/canonical.ts';
import { localTokenFile, managerFolder } from '../../shared/util/data-dir.ts';
import { InputError } from '../../shared/util/errors.ts';
import { lockFolder } from '../../shared/util/lock.ts';
import type { Log } from '../../shared/util/log.ts';
import { localTokenOf } from '../api/auth.ts';
import type { Peers } from '../api/context.ts';
import type { NetworkOptions } from '../core/network/set-up.ts';
import { DEFAULT_NODE_TIMEOUT_MS } from '../dispatcher/liveness.ts';
import type { EtcdOptions } from '../store/etcd/connection.ts';
import { SwarmSocket } from '../swarm-api/swarm-socket.ts';
import type { BackupOptions } from '../workers/backup/schedule.ts';
import { HighWaterMark } from './high-water-mark.ts';
import { type Leadership, SoleLeader } from './leadership.ts';
import { isEveryAddress, reachableHosts, TlsListener } from './listener.ts';
import { LocalTokenFile } from './local-token.ts';
import { ManagerUpgrades } from './manager-upgrades.ts';
import { serverCertFor } from './pki/authority.ts';
import { type CertificateFiles, publicCertificate } from './pki/public-certificate.ts';
import type { ManagerProcess } from './process.ts';
import { type Undo, undoable } from './process.ts';

export interface ManagerOptions {
  dataDir: string;
  /** An empty host is every interface, and port 0 is any free port. */
  listen: Address;
  /** `HOST:PORT` or `HOST`, for tokens and agents. Empty: the host's own addresses. */
  advertise: string[];
  nodeTimeoutMs?: number | undefined;
  /** Whether deploys ask each image's registry about it. */
  lookUpImages?: boolean | undefined;
  /** The minute of the day at which to check for newer images. Left out: never. */
  updateCheckMinute?: number | undefined;
  network?: NetworkOptions | undefined;
  /** Left out: LMDB, in the data directory. */
  etcd?: EtcdOptions | undefined;
  /** A manager token, for a standby's first start. */
  join?: string | undefined;
  backups?: BackupOptions | undefined;
  certificate?: CertificateFiles | undefined;
  /** Where the Swarm-compatible API is served. Left out: nowhere. */
  swarmSocket?: string | undefined;
  /** Left out: `berth upgrade` can't replace this manager. */
  selfUpgrade?: SelfUpgrade | undefined;
  log: Log;
}

export interface RunningManager {
  /** This manager's own advertised addresses. */
  addresses: string[];
  /** The admin token in the data directory. */
  localToken: string;
  /** Whether it led when it had started. */
  isLeading: boolean;
  /** Resolves if the manager can't go on. The process should then exit with 1. */
  failed: Promise<Error>;
  stop(): Promise<void>;
}

async function assemble(options: ManagerOptions, undos: Undo[]): Promise<Omit<RunningManager, 'stop'>> {
  const { dataDir, listen, log, etcd, join, lookUpImages = false, nodeTimeoutMs = DEFAULT_NODE_TIMEOUT_MS } = options;
  if (join !== undefined && !etcd) throw new InputError('a standby needs the --store etcd://… that the leader has');
  const folder = managerFolder(dataDir);
  const hostsAtStart = reachableHosts(listen.host);
  const advertised = options.advertise.length > 0 ? options.advertise : hostsAtStart;
  const localHost = isEveryAddress(listen.host) ? '127.0.0.1' : listen.host;
  const names = [MANAGER_SERVER_NAME, 'localhost', localHost, ...advertised.map((each) => parseAddress(each).host)];

  const publicTls = options.certificate && (await publicCertificate(options.certificate, log));

  undos.push(await lockFolder(folder, 'manager'));
  const listener = new TlsListener();
  undos.push(() => listener.close());
  const port = await listener.listen(listen);
  const addresses = advertised.map((address) => formatAddress(parseAddress(address, port)));
  const secret = newSecret();
  const own = localTokenOf({ id: tokenId(secret), secretHash: sha256(secret) });
  const swarm = new SwarmSocket(log);
  undos.push(() => swarm.close());
  if (options.swarmSocket !== undefined) await swarm.open(options.swarmSocket);
  const peers: Peers = {
    allowsStandbys: etcd !== undefined,
    addresses: [...addresses],
    advertised: {
      addresses,
      isFromFlag: options.advertise.length > 0,
      hostsAtStart,
      currentHosts: () => reachableHosts(listen.host),
    },
    localTokens: new Map([[own.id, own]]),
    list: () => leadership.listManagers(),
    forget: (other) => leadership.forgetManager(other),
  };
  const upgrades = new ManagerUpgrades(peers, options.selfUpgrade);
  const manager: ManagerProcess = {
    ...{ folder, listener, swarm, log, nodeTimeoutMs, lookUpImages, peers, upgrades },
    network: options.network ?? {},
    backups: options.backups,
    updateCheckMinute: options.updateCheckMinute,
    examineStore: () => leadership.examineStore(),
    serverCert: async (ca) => ({ ...(await serverCertFor(folder, ca, [...new Set(names)])), ...publicTls }),
  };

  const tokenFile = new LocalTokenFile(localTokenFile(dataDir), log);
  undos.push(() => tokenFile.close());
  const onAddresses = (caHash: string): Promise<void> => {
    const managers = [...new Set([formatAddress({ host: localHost, port }), ...manager.peers.addresses])];
    swarm.credential = {
      managers: manager.peers.addresses.filter((each) => !addresses.includes(each)),
      caHash,
      secret,
    };
    upgrades.credential = swarm.credential;
    return tokenFile.save(encodeToken({ managers, caHash, secret }));
  };
  const highWaterMark = await HighWaterMark.load(folder, log);
  undos.push(() => highWaterMark.save());

  const leadership: Leadership = etcd
    ? new (await import('./election.ts')).EtcdElection(manager, { etcd, join, highWaterMark, onAddresses })
    : new SoleLeader(manager, { highWaterMark, onAddresses });
  undos.push(() => leadership.stop());
  await leadership.started;
  const failed = new Promise<Error>((resolve) => void leadership.ended.catch(resolve));
  return { addresses, localToken: tokenFile.token, isLeading: leadership.isLeading, failed };
}

export async function startManager(options: ManagerOptions): Promise<RunningManager> {
  const [manager, stop] = await undoable((undos) => assemble(options, undos));
  return { ...manager, stop };
}
