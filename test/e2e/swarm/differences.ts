// How Berth's answers differ from a real Swarm's for one Compose file. docs/reference/api.md has the main ones.

/** In a service's template, and so in a task's too. */
const TEMPLATE = {
  'ContainerSpec.Args': 'left out',
  'ContainerSpec.Command': 'left out',
  'ContainerSpec.Env': 'left out',
  'ContainerSpec.Healthcheck.Test': 'left out',
  'ContainerSpec.Mounts.*.VolumeOptions': 'left out',
  'ContainerSpec.Privileges': 'left out',
  'LogDriver.Options': 'left out',
  // Berth also answers to the service's full name and its hostname.
  'Networks.*.Aliases.*': 'added',
};

const under = (path, differences) =>
  Object.fromEntries(Object.entries(differences).map(([key, how]) => [`${path}.${key}`, how]));

export const DIFFERENCES = {
  node: {
    'Description.Engine.EngineVersion': 'differs',
    'Description.Resources.MemoryBytes': 'differs',
    'Description.TLSInfo': 'left out',
    'ManagerStatus.Addr': 'differs',
  },
  service: {
    ...under('Spec.TaskTemplate', TEMPLATE),
    // Among the defaults. Berth backs off instead.
    'Spec.TaskTemplate.RestartPolicy.Delay': 'left out',
  },
  task: {
    ...under('Spec', TEMPLATE),
    // Of the task that is pending.
    NetworksAttachments: 'left out',
    ...under('NetworksAttachments.*.Network', {
      'DriverState.Options': 'left out',
      'IPAMOptions.Configs.*.Gateway': 'left out',
      'Spec.Labels.zone': 'left out',
    }),
    'Status.ContainerStatus.PID': 'differs',
    // Swarm's own CSI volumes.
    Volumes: 'left out',
  },
  network: {
    'IPAM.Config.*.Gateway': 'left out',
    'Labels.zone': 'left out',
    'Options.com.docker.network.driver.overlay.vxlanid_list': 'left out',
  },
  event: {},
  swarm: {
    DataPathPort: 'differs',
    DefaultAddrPool: 'differs',
    JoinTokens: 'left out',
    TLSInfo: 'left out',
    ...under('Spec', {
      'CAConfig.NodeCertExpiry': 'left out',
      'Dispatcher.HeartbeatPeriod': 'left out',
      'Orchestration.TaskHistoryRetentionLimit': 'left out',
      'Raft.ElectionTick': 'left out',
      'Raft.HeartbeatTick': 'left out',
      'Raft.KeepOldSnapshots': 'left out',
      'Raft.LogEntriesForSlowFollowers': 'left out',
      'Raft.SnapshotInterval': 'left out',
    }),
  },
};

/** Values that two clusters can't share, and that have to be of one form. */
const FORMS = [
  [/^[a-z0-9]{12}$|^[a-z0-9]{25}$/, 'ID'],
  [/^[0-9a-f]{64}$/, 'CONTAINER'],
  [/^\d{4}-\d\d-\d\dT[\d:.]+Z$/, 'TIME'],
  [/^10\.[\d.]+\/\d+$/, 'CIDR'],
  [/^10\.77\.0\.1[13]$/, 'NODE ADDRESS'],
  [/^n[13]$/, 'NODE NAME'],
];
const COUNTERS = ['Index', 'time', 'timeNano'];

/** With networks by their names, without Swarm's `ingress`, and with each list as a set. */
export function comparable(value, networkNames, key = undefined) {
  if (COUNTERS.includes(key)) return typeof value;
  // The Swarm has one node, and Berth three.
  if (key === 'Err') return value.replace(/\d+ nodes?/, 'NODES');
  if (typeof value === 'string') return networkNames[value] ?? FORMS.find(([form]) => form.test(value))?.[1] ?? value;
  if (value === null || typeof value !== 'object') return value;
  const entries = Object.entries(value).map(([name, each]) => [name, comparable(each, networkNames, name)]);
  if (!Array.isArray(value)) return Object.fromEntries(entries);
  const nameOf = (item) => item.Target ?? item.NetworkID ?? item.Network?.ID ?? JSON.stringify(item);
  const byName = new Map(entries.map(([, item]) => [nameOf(item), item]));
  byName.delete('ingress');
  return [...byName.keys()].sort().map((name) => byName.get(name));
}

/** By path, with `*` for a place in a list. */
export function differences(swarm, berth, path = []) {
  const here = path.join('.');
  if (berth === undefined) return swarm === undefined ? {} : { [here]: 'left out' };
  if (swarm === undefined) return { [here]: 'added' };
  if ([swarm, berth].some((each) => each === null || typeof each !== 'object'))
    return swarm === berth ? {} : { [here]: 'differs' };
  const keys = new Set([...Object.keys(swarm), ...Object.keys(berth)]);
  const below = (key) => differences(swarm[key], berth[key], [...path, Array.isArray(swarm) ? '*' : key]);
  return Object.assign({}, ...[...keys].map(below));
}
