// The version gates: which agent release introduced each feature, fact and field of a spec. A manager must never ask
// more of an old agent than that agent's own release did. Each new ability of the agent raises the minor version.
import parse from 'semver/functions/parse.js';
import type { TaskSpec } from '../model/spec.ts';
import { isBindOf, SWARM_SOCKET } from '../model/swarm-socket.ts';

/** The first agent version with each feature that a manager uses through messages and calls. */
export const SINCE = {
  /** Reports its drivers, networks (the bridge among them), plugins, disk and virtualisation. */
  hostFacts: '0.2.0',
  /** Runs commands for `berth exec`. */
  exec: '0.3.0',
  /** Lists, creates, removes and copies volumes. */
  volumes: '0.4.0',
  /** Fetches secrets and configs, and says whether it sees a project's folder. */
  secrets: '0.4.0',
  /** Fetches shipped images and registry logins from its manager. */
  imageSupply: '0.4.0',
  /** Joins the cluster network. */
  clusterNetwork: '0.5.0',
  /** Checks its host, its clock and its tunnel for `berth doctor`. */
  doctor: '0.5.0',
  /** Reads its host's CPU, memory and GPU usage. */
  usage: '0.6.0',
  /** Says when no request to a stopping task is under way. */
  connectionDraining: '0.6.0',
  /** Probes the network from inside tasks for `berth doctor`. */
  taskProbes: '0.7.0',
  /** Says which images its engine has, and uploads one. */
  nodeImages: '0.7.0',
  /** Says what file system holds a path, and lists anonymous volumes. */
  storageFacts: '0.7.0',
  /** Remembers what a move made of each volume, and refuses to discard a finished copy. */
  volumeMarks: '0.7.0',
  /** Encrypts its tunnel with WireGuard. */
  encryption: '0.8.0',
  /** Answers its peers' probes, and routes replies back to the node that a client connected to. */
  clientAddresses: '0.8.0',
  /** Checks and holds floating addresses. */
  floatingAddresses: '0.8.0',
  /** Reports what each container listens on, and waits for the ports that a task is expected to open. */
  listeners: '0.8.0',
  /** Connects a client to a one-off container, for `berth run`. */
  run: '0.9.0',
  /** Reads and writes a container's files, for `berth cp`. */
  copy: '0.9.0',
  /** Reads each task's usage, and how full the host's disks are. */
  stats: '0.9.0',
  /** Copies a running service's data in passes, for snapshots, standbys and moves. */
  staging: '0.10.0',
  /** Holds and grants the lease of a service that has a standby. */
  leases: '0.10.0',
  /** Fetches a new version from its manager, restarts into it, and goes back if that fails. Managers do so too. */
  upgrade: '0.11.0',
  /** Pulls the images of the services that it would take over from a lost node. */
  prePull: '0.12.0',
  /** Reads compressed messages. */
  compressedMessages: '0.13.0',
  /** Says in its inventory what moves made of its folders. */
  folderMarks: '0.14.0',
  /** Says whether the files of a move's original have changed since the move. */
  changedCopies: '0.15.0',
} as const;

/**
 * Facts that the first agents didn't report, as prefixes of their paths in the fingerprint. For an older agent such a
 * fact is unknown rather than absent, so a check on it passes.
 */
const FACTS: [prefix: string, since: string][] = [
  ['drivers', SINCE.hostFacts],
  ['networks', SINCE.hostFacts],
  ['plugins', SINCE.hostFacts],
  ['attributes.virtual', SINCE.hostFacts],
  ['attributes.disk.', SINCE.hostFacts],
];

/** Something that a spec can ask of an agent. An older agent would ignore it silently, so it isn't given the task. */
export interface Ability {
  /** `berth why` shows it, as in "needs agent 0.4.0 for NAME". */
  name: string;
  since: string;
  /** A spec needs the ability if its container sets one of these fields. A mount's path has its type in it. */
  fields?: string[];
  /** For an ability that depends on a field's value. */
  isNeededBy?(spec: TaskSpec): unknown;
}

/** `under('limits', 'cpus pids')` is `limits.cpus` and `limits.pids`. */
function under(parent: string, ...lines: string[]): string[] {
  return lines.flatMap((line) => line.split(' ')).map((name) => `${parent}.${name}`);
}

/** The fields of a container's spec that need no gate: every agent knows them, or no agent has to. */
export const UNGATED_FIELDS: string[] = [
  ...[
    'image',
    'command',
    'entrypoint',
    'environment',
    'labels',
    'networkMode',
    'platform',
    'stopSignal',
    'stopGraceMs',
  ],
  ...under('ports', 'target published publishedEnd protocol hostIp mode'),
  ...under('mounts.volume', 'source target readOnly noCopy external driver driverOptions labels'),
  ...under('mounts.bind', 'source target readOnly createHostPath propagation selinux'),
  ...under('mounts.tmpfs', 'target readOnly sizeBytes mode'),
  ...under('networks', 'name aliases external internal isLocal'),
  ...under('restart', 'condition maxAttempts delayMs windowMs'),
  ...under('healthcheck', 'test intervalMs timeoutMs startPeriodMs retries'),
  ...under('limits', 'cpus memoryBytes pids'),
  ...under('reservations', 'cpus memoryBytes'),
  // Only managers act on these.
  ...under('imageSource', 'localId sourceHash repin'),
];

/**
 * A new field of a container's spec gets a new row at the end, with the version in package.json if that is unreleased,
 * and otherwise with the next minor version. The rows of released versions never change.
 */
export const ABILITIES: Ability[] = [
  {
    name: 'devices',
    since: '0.2.0',
    fields: [
      ...under('devices', 'source target permissions'),
      ...under('deviceRequests', 'name count ids constraints memoryBytes shared capabilities options'),
    ],
  },
  { name: 'generic resources', since: '0.2.0', fields: ['reservations.generic'] },
  { name: 'host volumes', since: '0.2.0', fields: under('mounts.host-volume', 'source target readOnly') },
  {
    name: 'CSI volumes',
    since: '0.4.0',
    fields: under('mounts.csi', 'plugin volumeId accessMode fsType mountFlags context target readOnly'),
  },
  { name: 'CNI networks', since: '0.5.0', isNeededBy: ({ container }) => container.networkMode?.startsWith('cni/') },
  { name: 'network drivers', since: '0.2.0', fields: ['networks.driver'] },
  {
    name: 'network options and fixed addresses',
    since: '0.5.0',
    fields: [
      ...under('networks', 'driverOptions labels enableIpv6 ipv4Address ipv6Address macAddress linkLocalIps'),
      ...under('networks.ipam', 'driver options pools.subnet pools.ipRange pools.gateway pools.auxAddresses'),
    ],
  },
  { name: 'runtime', since: '0.2.0', fields: ['runtime'] },
  { name: 'logging', since: '0.2.0', fields: under('logging', 'driver options') },
  { name: 'on_disconnect: stop', since: '0.3.0', isNeededBy: ({ placement }) => placement.onDisconnect === 'stop' },
  {
    name: 'container settings',
    since: '0.4.0',
    fields: [
      ...under(
        'settings',
        'containerName hostname domainname user groupAdd workingDir tty stdinOpen init annotations',
        'dns dnsSearch dnsOptions extraHosts expose macAddress externalLinks',
        'privileged readOnly capAdd capDrop securityOptions deviceCgroupRules sysctls storageOptions',
        'pidMode ipcMode utsMode usernsMode cgroupnsMode cgroupParent volumesFrom.container volumesFrom.readOnly',
        'ulimits.name ulimits.soft ulimits.hard shmBytes memorySwapBytes swappiness oomKillDisable oomScoreAdjust',
        'cpuShares cpuset cpuPeriodUs cpuQuotaUs cpuRealtimePeriodUs cpuRealtimeRuntimeUs',
      ),
      ...under('settings.postStart', 'command user privileged workingDir environment'),
      ...under('settings.preStop', 'command user privileged workingDir environment'),
      ...under(
        'settings.blkio',
        'weight deviceWeights.path deviceWeights.weight readBps.path readBps.rate writeBps.path writeBps.rate',
        'readIops.path readIops.rate writeIops.path writeIops.rate',
      ),
    ],
  },
  {
    name: "sharing another service's container",
    since: '0.4.0',
    fields: under('shares', 'network pid ipc volumesFrom.service volumesFrom.readOnly'),
  },
  {
    name: 'network_mode: container',
    since: '0.4.0',
    isNeededBy: ({ container }) => container.networkMode?.startsWith('container:'),
  },
  { name: 'mount options', since: '0.4.0', fields: under('mounts', 'volume.subpath bind.recursive tmpfs.options') },
  { name: 'start_interval', since: '0.4.0', fields: ['healthcheck.startIntervalMs'] },
  {
    name: 'secrets and configs',
    since: SINCE.secrets,
    fields: under('files', 'kind name target uid gid mode external template version'),
  },
  {
    name: 'pull_policy and shipped images',
    since: SINCE.imageSupply,
    fields: under('imageSource', 'pullPolicy refreshMs shipped.id shipped.platform'),
  },
  {
    name: "the Swarm API's socket",
    since: '0.6.0',
    isNeededBy: ({ container }) => container.mounts?.some((mount) => isBindOf(mount, SWARM_SOCKET)),
  },
];

/** A prerelease counts as its release. A version that can't be parsed is older than all others. */
export function isAtLeast(agentVersion: string, since: string): boolean {
  const version = parse(agentVersion);
  return version !== null && version.compareMain(since) >= 0;
}

/** The first agent version that reports a fact, or undefined if every version does. */
export function factSince(path: string): string | undefined {
  return FACTS.find(([prefix]) => path.startsWith(prefix))?.[1];
}

/** Whether `value` has something at `path`. Any item of a list counts, and a step may name the type of a mount. */
function isSet(value: unknown, path: string[]): boolean {
  const [step, ...rest] = path;
  if (step === undefined) return value !== undefined;
  if (Array.isArray(value)) return value.some((item) => isSet(item, path));
  if (typeof value !== 'object' || value === null) return false;
  return isSet(Reflect.get(value, 'type') === step ? value : Reflect.get(value, step), rest);
}

/** The abilities that an agent needs to run this spec. */
export function abilitiesFor(spec: TaskSpec): Ability[] {
  return ABILITIES.filter(
    ({ fields = [], isNeededBy }) =>
      isNeededBy?.(spec) || fields.some((path) => isSet(spec.container, path.split('.'))),
  );
}
