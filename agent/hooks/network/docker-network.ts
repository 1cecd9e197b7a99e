// The Docker network that puts containers on the cluster network's bridge.
import type Docker from 'dockerode';
import { isOlder } from '../../../shared/model/engine-needs.ts';
import type { NetworkSettings } from '../../../shared/protocol/network.ts';
import type { DockerClient } from '../../docker/client.ts';
import { EngineError, type Owner } from '../../docker/engine.ts';
import { ApiError, unlessNotFound } from '../../docker/errors.ts';
import type { HostContext } from '../context.ts';
import { BRIDGE, DOCKER_NETWORK, gatewayOf, TUNNEL } from './layout.ts';

const MTU = 'com.docker.network.driver.mtu';
const GATEWAY_MODE = 'com.docker.network.bridge.gateway_mode_ipv4';
/** Not the labels of stacks' networks: the reconciler removes a network with those as soon as no task lists it. */
const OWNER_LABEL = 'berth.cluster-network';

/** A burst of starts checks the network this often. The check only narrows a race with `docker network prune`. */
const CHECK_HOLDS_MS = 1000;

export type DockerNetwork = Docker.NetworkInspectInfo;

function labelOf({ clusterId, nodeName }: Owner): string {
  return `${clusterId}/${nodeName}`;
}

export function findNetwork(api: DockerClient): Promise<DockerNetwork | undefined> {
  return api.inspectNetwork(DOCKER_NETWORK);
}

/**
 * Why this node can't use or replace the network that exists. One that another node or cluster made may be replaced
 * once no container is on it.
 */
export function ownerObstacle(network: DockerNetwork | undefined, owner: Owner): string | undefined {
  const label = network?.Labels?.[OWNER_LABEL];
  if (!network || label === labelOf(owner)) return undefined;
  if (label === undefined) return `the engine has a network ${DOCKER_NETWORK} that Berth didn't make; remove it`;
  if (Object.keys(network.Containers ?? {}).length === 0) return undefined;
  return `containers of another cluster or node are on the Docker network ${DOCKER_NETWORK}; remove them`;
}

async function remove(api: DockerClient, { Id, Containers = {} }: DockerNetwork): Promise<void> {
  for (const container of Object.keys(Containers)) await api.disconnectNetwork(Id, container).catch(unlessNotFound);
  await api.removeNetwork(Id);
}

export async function removeNetwork(api: DockerClient, owner: Owner): Promise<void> {
  const network = await findNetwork(api);
  if (network?.Labels?.[OWNER_LABEL] === labelOf(owner)) await remove(api, network);
}

/**
 * From version 28, Docker drops packets that are routed to a container's address. That is turned off, and Berth's own
 * rules filter them.
 */
function gatewayModeFor(apiVersion = ''): string | undefined {
  return isOlder(apiVersion, '1.48') ? undefined : 'nat-unprotected';
}

export function networkRequest(
  { range, subnet, mtu }: NetworkSettings,
  owner: Owner,
  apiVersion = '',
): Docker.NetworkCreateOptions {
  const gatewayMode = gatewayModeFor(apiVersion);
  return {
    Name: DOCKER_NETWORK,
    Driver: 'bridge',
    CheckDuplicate: true,
    EnableIPv6: false,
    IPAM: { Config: [{ Subnet: range, IPRange: subnet, Gateway: gatewayOf(subnet) }] },
    Labels: { [OWNER_LABEL]: labelOf(owner) },
    Options: {
      [MTU]: String(mtu),
      'com.docker.network.bridge.name': BRIDGE,
      'com.docker.network.bridge.enable_icc': 'true',
      'com.docker.network.bridge.enable_ip_masquerade': 'false',
      'com.docker.network.bridge.trusted_host_interfaces': TUNNEL,
      ...(gatewayMode && { [GATEWAY_MODE]: gatewayMode }),
    },
  };
}

/**
 * Creates the network if needed, and gives true if it did. Docker can't change a network, so a new MTU, range or
 * gateway mode means creating it again, which is done only while `isIdle` and no container is on it.
 */
export async function ensureNetwork(
  api: DockerClient,
  { settings, owner, isIdle }: { settings: NetworkSettings; owner: Owner; isIdle(): boolean },
): Promise<boolean> {
  const found = await findNetwork(api);
  const obstacle = ownerObstacle(found, owner);
  if (obstacle) throw new EngineError('transient', obstacle);
  const pool = found?.IPAM?.Config?.[0];
  const isUsable = found?.Labels?.[OWNER_LABEL] === labelOf(owner) && pool?.IPRange === settings.subnet;
  if (isUsable && (!isIdle() || Object.keys(found.Containers ?? {}).length > 0)) return false;
  try {
    const ApiVersion = api.engineApiVersion;
    const isCurrent =
      pool?.Subnet === settings.range &&
      found?.Options?.[MTU] === String(settings.mtu) &&
      found.Options[GATEWAY_MODE] === gatewayModeFor(ApiVersion);
    if (isUsable && isCurrent) return false;
    if (found) await remove(api, found);
    await api.createNetwork(networkRequest(settings, owner, ApiVersion));
    return true;
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    const hint = /iptables/.test(error.message) ? '; after a flush of the firewall, restart Docker' : '';
    throw new EngineError('transient', `can't create the Docker network ${DOCKER_NETWORK}: ${error.message}${hint}`);
  }
}

/** Runs `ensureNetwork` once for the tasks that start together. */
export class NetworkEnsurer {
  private readonly context: Pick<HostContext, 'docker' | 'owner' | 'clock'>;
  private readonly isIdle: () => boolean;
  private last: { settings: NetworkSettings; untilMs: number; done: Promise<boolean> } | undefined;

  constructor(context: Pick<HostContext, 'docker' | 'owner' | 'clock'>, isIdle: () => boolean) {
    this.context = context;
    this.isIdle = isIdle;
  }

  /** Gives true if this call created the network. */
  async ensure(settings: NetworkSettings): Promise<boolean> {
    const { last, isIdle } = this;
    const { docker, owner, clock } = this.context;
    const isFresh = last?.settings === settings && clock.monotonicMs() < last.untilMs;
    if (isFresh) return last.done.then(() => false);
    const done = this.settled().then(() => ensureNetwork(docker(), { settings, owner, isIdle }));
    const check = { settings, untilMs: Infinity, done };
    this.last = check;
    try {
      const isCreated = await done;
      check.untilMs = clock.monotonicMs() + CHECK_HOLDS_MS;
      return isCreated;
    } catch (error) {
      check.untilMs = 0;
      throw error;
    }
  }

  async settled(): Promise<void> {
    await this.last?.done.catch(() => undefined);
  }
}
