import { z } from 'zod';
import { Bytes, Text } from './values.ts';

const Strings = z.array(z.string());
const Rates = z.array(z.object({ path: z.string(), rate: z.int().nonnegative() }));
const VolumesFrom = z.array(z.object({ container: z.string(), readOnly: z.boolean().optional() }));
const Ulimits = z.array(z.object({ name: z.string(), soft: z.int(), hard: z.int() }));
const Blkio = z.object({
  weight: z.int().max(1000).optional(),
  deviceWeights: z.array(z.object({ path: z.string(), weight: z.int().max(1000) })).optional(),
  readBps: Rates.optional(),
  writeBps: Rates.optional(),
  readIops: Rates.optional(),
  writeIops: Rates.optional(),
});

export const ContainerName = z
  .string()
  .regex(/^[a-zA-Z0-9][\w.-]{1,254}$/, 'a container name is 2 to 255 letters, digits, ".", "-" and "_"');

/** A `post_start` or `pre_stop` command, which the agent runs in the container. */
export const Hook = z.object({
  command: Strings.min(1, 'a hook needs a command'),
  user: z.string().optional(),
  privileged: z.boolean().optional(),
  workingDir: z.string().optional(),
  environment: Text.optional(),
});

/** Where a setting comes from, and where it goes. */
export interface SettingInfo {
  /** The service's key in a Compose file. */
  key: string;
  /**
   * The field of Docker's create request that gets the value unchanged. `converted` means that the agent has code of
   * its own for the setting, most of it in agent/docker/settings.ts.
   */
  engine: `Config.${string}` | `HostConfig.${string}` | 'converted';
  /** The first Docker release and API version that take the field, if Docker 20.10 ignores it. */
  needs?: { docker: number; api: string };
}

const INFO = z.registry<SettingInfo>();

function setting<Value extends z.ZodType>(
  key: SettingInfo['key'],
  engine: SettingInfo['engine'],
  value: Value,
  needs?: SettingInfo['needs'],
): z.ZodOptional<Value> {
  const field = value.optional();
  INFO.add<z.ZodType>(field, { key, engine, needs });
  return field;
}

/**
 * The Compose keys that configure a container and play no part in placing it. The Compose translator and the agent both
 * work from these rows, and CONTRIBUTING.md has the steps for a new key. Name the field as the key
 * in camel case, with `Ms`, `Us` or `Bytes` after it if it has a unit: plans show the key by that rule.
 */
export const Settings = z.object({
  containerName: setting('container_name', 'converted', ContainerName),
  hostname: setting('hostname', 'converted', z.string()),
  domainname: setting('domainname', 'Config.Domainname', z.string()),
  user: setting('user', 'Config.User', z.string()),
  groupAdd: setting('group_add', 'HostConfig.GroupAdd', Strings),
  workingDir: setting('working_dir', 'Config.WorkingDir', z.string()),
  tty: setting('tty', 'Config.Tty', z.boolean()),
  stdinOpen: setting('stdin_open', 'Config.OpenStdin', z.boolean()),
  init: setting('init', 'HostConfig.Init', z.boolean()),
  annotations: setting('annotations', 'HostConfig.Annotations', Text, { docker: 24, api: '1.43' }),
  postStart: setting('post_start', 'converted', z.array(Hook)),
  preStop: setting('pre_stop', 'converted', z.array(Hook)),

  dns: setting('dns', 'converted', Strings),
  dnsSearch: setting('dns_search', 'HostConfig.DnsSearch', Strings),
  dnsOptions: setting('dns_opt', 'HostConfig.DnsOptions', Strings),
  /** Each is `HOST:ADDRESS`. */
  extraHosts: setting('extra_hosts', 'converted', Strings),
  /** Each is `PORT[-PORT]/PROTOCOL`. */
  expose: setting('expose', 'converted', Strings),
  macAddress: setting('mac_address', 'converted', z.string()),
  /** Each is `CONTAINER:ALIAS`. */
  externalLinks: setting('external_links', 'converted', Strings),

  privileged: setting('privileged', 'HostConfig.Privileged', z.boolean()),
  readOnly: setting('read_only', 'HostConfig.ReadonlyRootfs', z.boolean()),
  capAdd: setting('cap_add', 'HostConfig.CapAdd', Strings),
  capDrop: setting('cap_drop', 'HostConfig.CapDrop', Strings),
  /** A seccomp option holds the profile's JSON, not its path. */
  securityOptions: setting('security_opt', 'converted', Strings),
  deviceCgroupRules: setting('device_cgroup_rules', 'HostConfig.DeviceCgroupRules', Strings),
  sysctls: setting('sysctls', 'converted', Text),
  /** `pidMode` and `ipcMode` may be `container:NAME`. A namespace shared with another service is in `Shares`. */
  pidMode: setting('pid', 'HostConfig.PidMode', z.string()),
  ipcMode: setting('ipc', 'HostConfig.IpcMode', z.string()),
  utsMode: setting('uts', 'HostConfig.UTSMode', z.string()),
  usernsMode: setting('userns_mode', 'HostConfig.UsernsMode', z.string()),
  cgroupnsMode: setting('cgroup', 'HostConfig.CgroupnsMode', z.string()),
  cgroupParent: setting('cgroup_parent', 'HostConfig.CgroupParent', z.string()),
  volumesFrom: setting('volumes_from', 'converted', VolumesFrom),
  storageOptions: setting('storage_opt', 'HostConfig.StorageOpt', Text),

  ulimits: setting('ulimits', 'converted', Ulimits),
  shmBytes: setting('shm_size', 'HostConfig.ShmSize', Bytes),
  /** The limit on memory and swap together. -1 is no limit. */
  memorySwapBytes: setting('memswap_limit', 'HostConfig.MemorySwap', z.int().min(-1)),
  swappiness: setting('mem_swappiness', 'HostConfig.MemorySwappiness', z.int().min(-1).max(100)),
  oomKillDisable: setting('oom_kill_disable', 'HostConfig.OomKillDisable', z.boolean()),
  oomScoreAdjust: setting('oom_score_adj', 'HostConfig.OomScoreAdj', z.int().min(-1000).max(1000)),
  cpuShares: setting('cpu_shares', 'HostConfig.CpuShares', z.int()),
  cpuset: setting('cpuset', 'HostConfig.CpusetCpus', z.string()),
  cpuPeriodUs: setting('cpu_period', 'HostConfig.CpuPeriod', z.int()),
  cpuQuotaUs: setting('cpu_quota', 'HostConfig.CpuQuota', z.int()),
  cpuRealtimePeriodUs: setting('cpu_rt_period', 'HostConfig.CpuRealtimePeriod', z.int()),
  cpuRealtimeRuntimeUs: setting('cpu_rt_runtime', 'HostConfig.CpuRealtimeRuntime', z.int()),
  blkio: setting('blkio_config', 'converted', Blkio),
});

export interface SettingRow extends SettingInfo {
  field: keyof Settings;
  type: z.ZodType;
}

/** The rows of `Settings`, in order. */
export const SETTING_ROWS: SettingRow[] = Settings.keyof().options.map((field) => {
  const info = INFO.get<z.ZodType>(Settings.shape[field]);
  if (!info) throw new Error(`the setting ${field} must be declared with setting()`);
  return { field, type: Settings.shape[field].unwrap(), ...info };
});

/** The services on the same node whose namespaces or volumes the container shares, by their full names. */
export const Shares = z.object({
  network: z.string().optional(),
  pid: z.string().optional(),
  ipc: z.string().optional(),
  volumesFrom: z.array(z.object({ service: z.string(), readOnly: z.boolean().optional() })).optional(),
});

export type Hook = z.infer<typeof Hook>;
export type Settings = z.infer<typeof Settings>;
export type Shares = z.infer<typeof Shares>;
