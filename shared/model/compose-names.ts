import { formatBytes } from '../util/quantity.ts';

// Turns the fields of a spec back into Compose's keys, for plans and history. The API keeps the spec's field names,
// because scripts rely on them, while people are shown the key that they wrote.

/**
 * The exceptions, by a field's path or a prefix of it. Any other field is its Compose key in camel case, plus a unit.
 */
const NAMES: Record<string, string> = {
  mode: 'deploy.mode',
  replicas: 'deploy.replicas',
  updateConfig: 'deploy.update_config',
  rollbackConfig: 'deploy.rollback_config',
  reach: 'deploy',
  together: 'x-berth.together',
  schedule: 'x-berth',
  'schedule.cron': 'x-berth.schedule',
  restarts: 'restarted',
  imageDigest: 'image digest',
  'imageSource.pullPolicy': 'pull_policy',
  'imageSource.refreshMs': 'pull_refresh_after',
  'imageSource.shipped': 'build',
  mounts: 'volumes',
  binds: 'volumes',
  restart: 'deploy.restart_policy',
  'restart.condition': 'restart',
  stopGraceMs: 'stop_grace_period',
  limits: 'deploy.resources.limits',
  reservations: 'deploy.resources.reservations',
  'reservations.generic': 'deploy.resources.reservations.generic_resources',
  deviceRequests: 'gpus or x-berth.devices',
  settings: '',
  'settings.dnsOptions': 'dns_opt',
  'settings.securityOptions': 'security_opt',
  'settings.storageOptions': 'storage_opt',
  'settings.pidMode': 'pid',
  'settings.ipcMode': 'ipc',
  'settings.utsMode': 'uts',
  'settings.cgroupnsMode': 'cgroup',
  'settings.shmBytes': 'shm_size',
  'settings.memorySwapBytes': 'memswap_limit',
  'settings.swappiness': 'mem_swappiness',
  'settings.oomScoreAdjust': 'oom_score_adj',
  'settings.cpuRealtimePeriodUs': 'cpu_rt_period',
  'settings.cpuRealtimeRuntimeUs': 'cpu_rt_runtime',
  'settings.blkio': 'blkio_config',
  'settings.blkio.deviceWeights': 'blkio_config.weight_device',
  'settings.blkio.readBps': 'blkio_config.device_read_bps',
  'settings.blkio.writeBps': 'blkio_config.device_write_bps',
  'settings.blkio.readIops': 'blkio_config.device_read_iops',
  'settings.blkio.writeIops': 'blkio_config.device_write_iops',
  shares: '',
  'shares.network': 'network_mode',
  placement: 'x-berth',
  'placement.constraints': 'deploy.placement.constraints',
  'placement.spreadOver': 'deploy.placement.preferences',
  'placement.maxReplicasPerNode': 'deploy.placement.max_replicas_per_node',
  'placement.imagePlatforms': 'image platforms',
  'placement.projectNodeId': "the node with the project's folder",
  autoUpdate: 'x-berth.auto_update',
  snapshot: 'x-berth.snapshot',
  'snapshot.maxFolderBytes': 'x-berth.snapshot.max_folder_size',
  standby: 'x-berth.standby',
  'placement.allowsAmdGpus': 'GPUs of any driver',
  'placement.multiWriter': 'mounts with multi_writer',
  'placement.stickyMounts': 'sticky',
  'placement.looseVolumes': 'volumes that are not sticky',
};

/** Matches a field whose last part the user chose, such as a variable's name. That part is shown unchanged. */
const OWN_NAMES =
  /^((?:environment|labels|deploy\.labels|secrets|configs|binds|logging\.options|reservations\.generic|settings\.(?:annotations|sysctls|storageOptions))\.)(.*)$/s;

function keyOf(name: string): string {
  return name.replace(/(?<=[a-z])(Ms|Us|Bytes)$/, '').replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
}

/** `limits.memoryBytes` is `deploy.resources.limits.memory`. */
export function composeName(field: string): string {
  const [, head, own] = OWN_NAMES.exec(field) ?? [];
  const parts = (head?.slice(0, -1) ?? field).split('.');
  const known = parts.findLastIndex((_, at) => Object.hasOwn(NAMES, parts.slice(0, at + 1).join('.'))) + 1;
  const start = known === 0 ? '' : NAMES[parts.slice(0, known).join('.')];
  return [start, ...parts.slice(known).map(keyOf), own].filter(Boolean).join('.');
}

/** Adds the unit to an amount without rounding it, so that two different values never look alike. */
function withUnit(name: string, amount: number): string | undefined {
  if (name.endsWith('Ms')) {
    const [unit, ms] =
      Object.entries({ h: 3_600_000, m: 60_000, s: 1000 }).find(([, each]) => amount % each === 0) ?? [];
    return amount === 0 ? '0s' : ms ? `${amount / ms}${unit}` : `${amount}ms`;
  }
  if (!name.endsWith('Bytes')) return undefined;
  const rounded = formatBytes(amount).replace(' ', '');
  const isExact = Number.parseFloat(rounded) * 1024 ** Math.floor(Math.log2(Math.max(amount, 1)) / 10) === amount;
  return isExact ? rounded : String(amount);
}

function respelled(name: string, value: unknown): unknown {
  if (typeof value === 'number') return withUnit(name, value) ?? value;
  if (Array.isArray(value)) return value.map((item) => respelled('', item));
  if (typeof value !== 'object' || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [keyOf(key), respelled(key, item)]));
}

/** A plan's `from` or `to`, with the unit that the field's name had, and with keys spelled as Compose's are. */
export function composeValue(field: string, shown: string): string {
  if (/^\d+$/.test(shown) && !OWN_NAMES.test(field)) return withUnit(field, Number(shown)) ?? shown;
  return /^(ports|networks|deviceRequests)$/.test(field) && shown.startsWith('[')
    ? JSON.stringify(respelled('', JSON.parse(shown)))
    : shown;
}
