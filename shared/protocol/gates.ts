import gte from 'semver/functions/gte.js';
import valid from 'semver/functions/valid.js';
import type { Mount } from '../model/mount.ts';
import type { TaskSpec } from '../model/spec.ts';
import { isBindOf, SWARM_SOCKET } from '../model/swarm-socket.ts';

// What each agent release added. A manager must never ask more of an old agent than it did before it was upgraded.

/**
 * Facts, as prefixes of their paths in the fingerprint. An agent from before one can't report it, so it is unknown
 * rather than absent, and a check on it passes.
 */
const FACTS: [prefix: string, since: string][] = [
  ['drivers', '0.2.0'],
  ['networks', '0.2.0'],
  ['plugins', '0.2.0'],
  ['attributes.virtual', '0.2.0'],
  ['attributes.disk.', '0.2.0'],
];

/** From this version, an agent runs commands for `berth exec`. */
export const EXEC_SINCE = '0.3.0';

/** From this version, an agent says what backs a path, and lists the anonymous volumes that it is asked for. */
export const STORAGE_FACTS_SINCE = '0.7.0';

export interface Ability {
  name: string;
  since: string;
  isNeededBy(spec: TaskSpec): unknown;
}

function mounts(type: Mount['type']): Ability['isNeededBy'] {
  return ({ container }) => container.mounts?.some((mount) => mount.type === type);
}

function hasNewerOptions(mount: Mount): boolean {
  return ['subpath', 'recursive', 'options'].some((key) => Reflect.get(mount, key) !== undefined);
}

/** An agent from before one would skip that part of a spec without a word, so it is not given the task. */
const ABILITIES: Ability[] = [
  { name: 'devices', since: '0.2.0', isNeededBy: ({ container }) => container.devices ?? container.deviceRequests },
  { name: 'generic resources', since: '0.2.0', isNeededBy: ({ container }) => container.reservations?.generic },
  { name: 'host volumes', since: '0.2.0', isNeededBy: mounts('host-volume') },
  { name: 'CSI volumes', since: '0.4.0', isNeededBy: mounts('csi') },
  { name: 'CNI networks', since: '0.5.0', isNeededBy: ({ container }) => container.networkMode?.startsWith('cni/') },
  {
    name: 'network drivers',
    since: '0.2.0',
    isNeededBy: ({ container }) => container.networks?.some(({ driver }) => driver),
  },
  {
    name: 'network options and fixed addresses',
    since: '0.5.0',
    isNeededBy: ({ container }) =>
      container.networks?.some(
        (network) =>
          network.driverOptions ??
          network.labels ??
          network.enableIpv6 ??
          network.ipam ??
          network.ipv4Address ??
          network.ipv6Address ??
          network.macAddress ??
          network.linkLocalIps,
      ),
  },
  { name: 'runtime', since: '0.2.0', isNeededBy: ({ container }) => container.runtime },
  { name: 'logging', since: '0.2.0', isNeededBy: ({ container }) => container.logging },
  { name: 'on_disconnect: stop', since: '0.3.0', isNeededBy: ({ placement }) => placement.onDisconnect === 'stop' },
  { name: 'container settings', since: '0.4.0', isNeededBy: ({ container }) => container.settings },
  { name: "sharing another service's container", since: '0.4.0', isNeededBy: ({ container }) => container.shares },
  {
    name: 'network_mode: container',
    since: '0.4.0',
    isNeededBy: ({ container }) => container.networkMode?.startsWith('container:'),
  },
  { name: 'mount options', since: '0.4.0', isNeededBy: ({ container }) => container.mounts?.some(hasNewerOptions) },
  { name: 'start_interval', since: '0.4.0', isNeededBy: ({ container }) => container.healthcheck?.startIntervalMs },
  { name: 'secrets and configs', since: '0.4.0', isNeededBy: ({ container }) => container.files },
  { name: 'pull_policy and shipped images', since: '0.4.0', isNeededBy: ({ container }) => container.imageSource },
  {
    name: "the Swarm API's socket",
    since: '0.6.0',
    isNeededBy: ({ container }) => container.mounts?.some((mount) => isBindOf(mount, SWARM_SOCKET)),
  },
];

/** A prerelease has what its release has. A version that can't be read is older than all. */
export function isAtLeast(agentVersion: string, since: string): boolean {
  const version = valid(agentVersion);
  return version !== null && gte(version, `${since}-0`);
}

/** The first agent version that reports a fact, unless every version does. */
export function factSince(path: string): string | undefined {
  return FACTS.find(([prefix]) => path.startsWith(prefix))?.[1];
}

export function abilitiesFor(spec: TaskSpec): Ability[] {
  return ABILITIES.filter((ability) => ability.isNeededBy(spec));
}
