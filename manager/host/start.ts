import { type Address, formatAddress, parseAddress } from '../../shared/address.ts';
import { sha256 } from '../../shared/canonical.ts';
import { InputError } from '../../shared/errors.ts';
import { MANAGER_SERVER_NAME } from '../../shared/host/dial.ts';
import { localTokenFile, managerFolder } from '../../shared/host/layout.ts';
import { lockFolder } from '../../shared/host/lock.ts';
import type { Log } from '../../shared/log.ts';
import { encodeToken, newSecret, tokenId } from '../../shared/token.ts';
import { VERSION } from '../../shared/version.ts';
import { localTokenOf } from '../api/auth.ts';
import type { BackupOptions } from '../backup/schedule.ts';
import { DEFAULT_NODE_TIMEOUT_MS } from '../dispatcher/liveness.ts';
import type { NetworkOptions } from '../network/set-up.ts';
import type { EtcdOptions } from '../store/etcd/options.ts';
import { SwarmDoor } from '../swarm/door.ts';
import { isEveryAddress, reachableHosts } from './addresses.ts';
import { Alone, type Tenure } from './alone.ts';
import { serverCertFor } from './authority.ts';
import { Front } from './front.ts';
import { LocalTokenFile } from './local-token.ts';
import { Milestone } from './milestone.ts';
import { type CertificateFiles, publicCertificate } from './public-certificate.ts';
import type { Seat } from './seat.ts';
import { type Undo, undoable } from './undoable.ts';

export interface ManagerOptions {
  dataDir: string;
  /** An empty host is every interface, and port 0 is any free port. */
  listen: Address;
  /** `HOST:PORT` or `HOST`, for tokens and agents. Empty: the host's own addresses. */
  advertise: string[];
  nodeTimeoutMs?: number | undefined;
  /** Whether deploys ask each image's registry about it. */
  lookUpImages?: boolean | undefined;
  network?: NetworkOptions | undefined;
  /** Left out: LMDB, in the data directory. */
  etcd?: EtcdOptions | undefined;
  /** A manager token, for a standby's first start. */
  join?: string | undefined;
  backups?: BackupOptions | undefined;
  certificate?: CertificateFiles | undefined;
  /** Where the Swarm-compatible API is served. Left out: nowhere. */
  swarmSocket?: string | undefined;
  log: Log;
}

export interface RunningManager {
  /** Its own. */
  addresses: string[];
  /** The admin token in the data directory. */
  localToken: string;
  /** As of its start. */
  isLeading: boolean;
  /** Resolves if it can't go on. The process should then exit with 1. */
  failed: Promise<Error>;
  stop(): Promise<void>;
}

async function assemble(options: ManagerOptions, undos: Undo[]): Promise<Omit<RunningManager, 'stop'>> {
  const { dataDir, listen, log, etcd, join, lookUpImages = false, nodeTimeoutMs = DEFAULT_NODE_TIMEOUT_MS } = options;
  if (join !== undefined && !etcd) throw new InputError('a standby needs the --store etcd://… that the leader has');
  const folder = managerFolder(dataDir);
  const advertised = options.advertise.length > 0 ? options.advertise : reachableHosts(listen.host);
  const localHost = isEveryAddress(listen.host) ? '127.0.0.1' : listen.host;
  const names = [MANAGER_SERVER_NAME, 'localhost', localHost, ...advertised.map((each) => parseAddress(each).host)];

  const byName = options.certificate && (await publicCertificate(options.certificate, log));

  undos.push(await lockFolder(folder, 'manager'));
  const front = new Front();
  undos.push(() => front.close());
  const port = await front.listen(listen);
  const addresses = advertised.map((address) => formatAddress(parseAddress(address, port)));
  const secret = newSecret();
  const own = localTokenOf({ id: tokenId(secret), secretHash: sha256(secret) });
  const swarm = new SwarmDoor(log);
  undos.push(() => swarm.close());
  if (options.swarmSocket !== undefined) await swarm.open(options.swarmSocket);
  const seat: Seat = {
    ...{ folder, front, swarm, log, nodeTimeoutMs, lookUpImages },
    network: options.network ?? {},
    backups: options.backups,
    peers: {
      addresses: [...addresses],
      localTokens: new Map([[own.id, own]]),
      list: () => [{ addresses, role: 'leader', version: VERSION }],
    },
    serverCert: async (ca) => ({ ...(await serverCertFor(folder, ca, [...new Set(names)])), ...byName }),
  };

  const tokenFile = new LocalTokenFile(localTokenFile(dataDir), log);
  undos.push(() => tokenFile.close());
  const onAddresses = (caHash: string): Promise<void> => {
    const managers = [...new Set([formatAddress({ host: localHost, port }), ...seat.peers.addresses])];
    swarm.credential = { managers: seat.peers.addresses.filter((each) => !addresses.includes(each)), caHash, secret };
    return tokenFile.save(encodeToken({ managers, caHash, secret }));
  };
  const milestone = await Milestone.load(folder, log);
  undos.push(() => milestone.save());

  const tenure: Tenure = etcd
    ? new (await import('./succession.ts')).Succession(seat, { etcd, join, milestone, onAddresses })
    : new Alone(seat, { milestone, onAddresses });
  undos.push(() => tenure.stop());
  await tenure.started;
  const failed = new Promise<Error>((resolve) => void tenure.life.catch(resolve));
  return { addresses, localToken: tokenFile.token, isLeading: tenure.isLeading, failed };
}

export async function startManager(options: ManagerOptions): Promise<RunningManager> {
  const [manager, stop] = await undoable((undos) => assemble(options, undos));
  return { ...manager, stop };
}
