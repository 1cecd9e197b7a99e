import type { AddressInfo } from 'node:net';
import { type Address, formatAddress, parseAddress } from '../../shared/address.ts';
import { systemClock } from '../../shared/clock.ts';
import { messageOf } from '../../shared/errors.ts';
import { MANAGER_SERVER_NAME } from '../../shared/host/dial.ts';
import { hasCode, writePrivateFile } from '../../shared/host/files.ts';
import { localTokenFile, managerFolder } from '../../shared/host/layout.ts';
import { lockFolder } from '../../shared/host/lock.ts';
import type { Log } from '../../shared/log.ts';
import { encodeToken, newSecret } from '../../shared/token.ts';
import { localTokenFor } from '../api/auth.ts';
import type { Api } from '../api/context.ts';
import { execUpgrades } from '../api/exec/socket.ts';
import { createApi } from '../api/server.ts';
import { takeOver } from '../commands/cluster.ts';
import { Dispatcher } from '../dispatcher/dispatcher.ts';
import { DEFAULT_NODE_TIMEOUT_MS } from '../dispatcher/liveness.ts';
import { agentUpgrades } from '../dispatcher/socket.ts';
import { type NetworkOptions, setUpNetwork } from '../network/set-up.ts';
import { isEveryAddress, reachableHosts } from './addresses.ts';
import { hashOfCa, serverCertFor } from './authority.ts';
import { openCluster } from './open.ts';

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
  log: Log;
}

export interface RunningManager {
  addresses: string[];
  /** The admin token in the data directory. */
  localToken: string;
  stop(): Promise<void>;
}

type Undo = () => unknown;

/** Gives the port. */
async function listenOn(api: Api, { host, port }: Address): Promise<number> {
  await api.ready();
  try {
    // Node itself, given no host, takes IPv6 and IPv4 or whichever the host has.
    await new Promise<void>((resolve, reject) =>
      api.server.once('error', reject).listen({ host: host || undefined, port }, resolve),
    );
  } catch (error) {
    const cause = hasCode(error, 'EADDRINUSE') ? 'the port is in use; give another with --listen' : messageOf(error);
    throw new Error(`can't listen on ${formatAddress({ host, port })}: ${cause}`);
  }
  return (api.server.address() as AddressInfo).port;
}

async function assemble(options: ManagerOptions, undos: Undo[]): Promise<Omit<RunningManager, 'stop'>> {
  const { dataDir, listen, log, lookUpImages = false, nodeTimeoutMs = DEFAULT_NODE_TIMEOUT_MS } = options;
  const clock = systemClock;
  const folder = managerFolder(dataDir);
  const advertised = options.advertise.length > 0 ? options.advertise : reachableHosts(listen.host);
  const hosts = advertised.map((address) => parseAddress(address).host);
  const localHost = isEveryAddress(listen.host) ? '127.0.0.1' : listen.host;

  undos.push(await lockFolder(folder, 'manager'));
  const { store, state, loop, ca, vault } = await openCluster(folder, clock, log);
  undos.push(
    () => store.close(),
    () => loop.stop(),
  );
  await loop.submit((turn) => {
    setUpNetwork(turn, options.network ?? {});
    takeOver(turn);
  });

  // Filled in once the port is known.
  const managers: string[] = [];
  const dispatcher = new Dispatcher({ state, loop, clock, log, nodeTimeoutMs, managers });
  undos.push(() => dispatcher.stop());
  const secret = newSecret();
  const caHash = hashOfCa(ca);
  const tls = await serverCertFor(folder, ca, [...new Set([MANAGER_SERVER_NAME, 'localhost', localHost, ...hosts])]);
  const localToken = localTokenFor(secret, clock.nowMs());
  const stopping = new AbortController();
  undos.push(() => stopping.abort());
  const parts = {
    state,
    loop,
    dispatcher,
    clock,
    log,
    localToken,
    caHash,
    managers,
    lookUpImages,
    vault,
    folder,
    stopping: stopping.signal,
  };
  const api = await createApi(parts, tls);
  api.server.on('upgrade', execUpgrades(parts, agentUpgrades(state, dispatcher, log)));
  const port = await listenOn(api, listen);
  undos.push(() => api.server.close().closeAllConnections());
  managers.push(...advertised.map((address) => formatAddress(parseAddress(address, port))));

  const local = [...new Set([formatAddress({ host: localHost, port }), ...managers])];
  const token = encodeToken({ managers: local, caHash, secret });
  await writePrivateFile(localTokenFile(dataDir), `${token}\n`);
  loop.listen((changes) => {
    for (const change of changes) {
      if (change.kind !== 'event' || !change.after) continue;
      log[change.after.task ? 'debug' : 'info']({ event: change.after.type }, change.after.message);
    }
  });
  log.info({ addresses: managers, cluster: state.cluster.id, epoch: state.cluster.epoch }, 'the manager is listening');
  return { addresses: managers, localToken: token };
}

export async function startManager(options: ManagerOptions): Promise<RunningManager> {
  const undos: Undo[] = [];
  const stop = async (): Promise<void> => {
    for (const undo of undos.splice(0).reverse()) await undo();
  };
  try {
    return { ...(await assemble(options, undos)), stop };
  } catch (error) {
    await stop();
    throw error;
  }
}
