// Turns the engine's descriptions of containers and networks into the reconciler's views.
import type Docker from 'dockerode';

import { isAnonymous } from '../../shared/model/storage.ts';
import { type BoundPort, MAX_ANONYMOUS_TARGETS } from '../../shared/model/task.ts';
import type { ContainerView, NetworkView, Owner, RawDetails } from './engine.ts';
import { identityOf, isOwnedBy } from './labels.ts';

const STATUSES = ['created', 'running', 'paused', 'exited', 'removing', 'dead'] as const;
const HEALTHS = ['starting', 'healthy', 'unhealthy'] as const;
const DEFAULT_CHECK_INTERVAL_MS = 30_000;
const EVERY_ADDRESS = ['', '0.0.0.0', '::'];
/** The manager already knows these labels from the task. */
const OWN_LABEL = /^(berth|com\.docker\.compose)\./;

/** The states in which a container has a process, or is about to have one again. */
export const RUNNING_STATES = ['running', 'paused', 'restarting'];

export function isRunning({ State }: Docker.ContainerInfo): boolean {
  return RUNNING_STATES.includes(State);
}

/**
 * The only other status is `restarting`, which `docker restart` and `docker update` can bring about. It counts as
 * running.
 */
function statusOf(text: string): ContainerView['status'] {
  return STATUSES.find((status) => status === text) ?? 'running';
}

function boundPorts(ports: Docker.ContainerInspectInfo['NetworkSettings']['Ports'] | null): BoundPort[] {
  return Object.entries(ports ?? {}).flatMap(([key, all]) => {
    const [target, protocol = 'tcp'] = key.split('/');
    // A port on every address is listed for IPv4 and for IPv6, and not always with the same number.
    const hasIpv4 = all?.some(({ HostIp }) => HostIp === '0.0.0.0');
    return (all ?? [])
      .filter(({ HostIp }) => !(hasIpv4 && HostIp === '::'))
      .map(({ HostIp, HostPort }) => ({
        target: Number(target),
        published: Number(HostPort),
        protocol,
        hostIp: EVERY_ADDRESS.includes(HostIp) ? undefined : HostIp,
      }));
  });
}

/** The ids of the containers whose namespaces or volumes a container shares. Undefined if there are none. */
export function sharedContainerIds({
  NetworkMode,
  PidMode,
  IpcMode,
  VolumesFrom,
}: Docker.HostConfig = {}): string[] | undefined {
  const namespaces = [NetworkMode, PidMode, IpcMode].flatMap((mode) => /^container:(.+)/.exec(mode ?? '')?.[1] ?? []);
  const ids = [...namespaces, ...(VolumesFrom ?? []).map((from: string) => from.replace(/:.*/, ''))];
  return ids.length > 0 ? ids : undefined;
}

function anonymousVolumes({ Mounts }: Docker.ContainerInspectInfo): ContainerView['anonymous'] {
  const volumes = (Mounts ?? []).flatMap(({ Name: name = '', RW, Destination: target, Source: folder }) =>
    RW && isAnonymous(name) ? [{ name, target, folder }] : [],
  );
  volumes.sort((a, b) => (a.target < b.target ? -1 : 1));
  return volumes.length > 0 ? volumes.slice(0, MAX_ANONYMOUS_TARGETS) : undefined;
}

function healthOf({
  State,
  Config,
}: Docker.ContainerInspectInfo): Pick<ContainerView, 'health' | 'failingMs' | 'lastCheck'> {
  if (!State.Health) return {};
  const { Status, FailingStreak, Log } = State.Health;
  const check = Log?.at(-1);
  const intervalMs = (Config.Healthcheck?.Interval ?? 0) / 1e6 || DEFAULT_CHECK_INTERVAL_MS;
  // After `docker unpause` the engine says "unhealthy" until the next check, though none has failed.
  const isUnchecked = Status === 'unhealthy' && FailingStreak === 0;
  return {
    health: isUnchecked ? 'starting' : HEALTHS.find((health) => health === Status),
    failingMs: Math.max(FailingStreak - 1, 0) * intervalMs,
    lastCheck: check && { exitCode: check.ExitCode, output: check.Output },
  };
}

/** Each field is copied by name, so the container's environment, command and health check output stay on the node. */
export function rawDetailsOf({ Image, Config, NetworkSettings }: Docker.ContainerInspectInfo): RawDetails {
  const networks = Object.entries(NetworkSettings.Networks ?? {}).filter(([, { IPAddress }]) => IPAddress);
  return {
    imageId: Image,
    labels: Object.entries(Config.Labels ?? {}).filter(([name]) => !OWN_LABEL.test(name)),
    exposed: Object.keys(Config.ExposedPorts ?? {}),
    addresses: networks.map(([network, end]) => ({ network, address: end.IPAddress, prefix: end.IPPrefixLen })),
  };
}

/** Undefined for a container that is not one of this node's tasks. */
export function viewOf(info: Docker.ContainerInspectInfo, owner: Owner): ContainerView | undefined {
  const identity = identityOf(info.Name.slice(1), info.Config.Labels, owner);
  if (!identity) return undefined;
  const { State: state, NetworkSettings: network } = info;
  const { StopTimeout: graceSeconds } = info.Config as { StopTimeout?: number };
  return {
    id: info.Id,
    ...identity,
    status: statusOf(state.Status),
    startedAt: state.StartedAt,
    pid: state.Pid || undefined,
    exitCode: state.ExitCode,
    outOfMemory: state.OOMKilled,
    ...healthOf(info),
    stopGraceMs: graceSeconds === undefined ? undefined : graceSeconds * 1000,
    ports: boundPorts(network.Ports),
    networks: Object.keys(network.Networks ?? {}),
    borrowed: sharedContainerIds(info.HostConfig),
    anonymous: anonymousVolumes(info),
    details: rawDetailsOf(info),
  };
}

/**
 * The partial view that an entry of the container list gives. Empty for a container that is not one of this node's
 * tasks.
 */
export function summaryOf(info: Docker.ContainerInfo, owner: Owner): ContainerView[] {
  return (info.Names ?? []).flatMap((path) => {
    const identity = identityOf(path.slice(1), info.Labels, owner);
    if (!identity) return [];
    const ports = (info.Ports ?? [])
      .filter((port) => port.PublicPort)
      .map((port) => ({ target: port.PrivatePort, published: port.PublicPort, protocol: port.Type }));
    const networks = Object.keys(info.NetworkSettings?.Networks ?? {});
    return [{ id: info.Id, ...identity, status: statusOf(info.State), ports, networks }];
  });
}

export function networkViewOf(info: Docker.NetworkInspectInfo, owner: Owner): NetworkView {
  return { id: info.Id, name: info.Name, isOurs: isOwnedBy(info.Labels, owner) };
}

/** A container's own name. Legacy links add further names, which have a second slash. */
export function nameOf({ Names }: Docker.ContainerInfo): string {
  return Names.find((name) => name.lastIndexOf('/') === 0)?.slice(1) ?? '';
}
