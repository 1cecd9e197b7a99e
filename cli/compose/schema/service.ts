import { command } from './command.ts';
import { deploy, gpus, restartCondition } from './deploy.ts';
import { serviceExtension } from './extension.ts';
import { device, grants, volumeMount } from './mounts.ts';
import { assignments, dictionary, extraHosts, variables } from './pairs.ts';
import { ports } from './ports.ts';
import { count, duration, integer, microseconds, number, size } from './quantities.ts';
import {
  anything,
  chain,
  EXTENSION,
  flag,
  list,
  mapOf,
  namesOr,
  nullable,
  oneOf,
  oneOrList,
  path,
  record,
  type Shape,
  shape,
  shortOr,
  text,
} from './shapes.ts';

const texts = list(text);
const ulimits = mapOf(
  shortOr(integer, record({ soft: integer, hard: integer }, { required: ['soft', 'hard'] }), integer.schema),
);

const buildContext: Shape = shape(text.schema, (node, context) =>
  /^([a-z][\w+.-]*:\/\/|git@|github\.com\/|service:)/.test(node.text) ? node : path(node, context),
);

const build = shortOr(
  (node, context) => ({ context: buildContext(node.make(node.text || '.'), context) }),
  record({
    additional_contexts: chain(dictionary, mapOf(buildContext)),
    args: variables,
    cache_from: texts,
    cache_to: texts,
    context: buildContext,
    dockerfile: text,
    dockerfile_inline: text,
    entitlements: texts,
    extra_hosts: extraHosts,
    isolation: text,
    labels: dictionary,
    network: text,
    no_cache: flag,
    no_cache_filter: oneOrList(text),
    platforms: texts,
    privileged: flag,
    provenance: text,
    pull: flag,
    sbom: text,
    secrets: grants,
    shm_size: size,
    ssh: assignments,
    tags: texts,
    target: text,
    ulimits,
  }),
);

const blkioRates = list(record({ path: text, rate: size }));
const blkio = record({
  device_read_bps: blkioRates,
  device_read_iops: blkioRates,
  device_write_bps: blkioRates,
  device_write_iops: blkioRates,
  weight: count,
  weight_device: list(record({ path: text, weight: count })),
});

const hookFields = { command, user: text, privileged: flag, working_dir: text, environment: variables };
const hook = record(hookFields, { required: ['command'] });

const watch = record(
  {
    action: oneOf('rebuild', 'sync', 'restart', 'sync+restart', 'sync+exec'),
    exec: hook,
    ignore: oneOrList(text),
    include: oneOrList(text),
    initial_sync: flag,
    path,
    target: text,
  },
  { required: ['path', 'action'] },
);

const healthTest = chain(
  shortOr((node) => ['CMD-SHELL', node.text], texts),
  (node, context) => {
    const [kind] = node.items;
    if (kind) oneOf('CMD', 'CMD-SHELL', 'NONE')(kind, context);
    return node;
  },
);

const healthcheck = record({
  disable: flag,
  interval: duration,
  retries: count,
  start_interval: duration,
  start_period: duration,
  test: healthTest,
  timeout: duration,
});

const dependency = record({
  condition: oneOf('service_started', 'service_healthy', 'service_completed_successfully'),
  required: flag,
  restart: flag,
});

const attachment = record({
  aliases: texts,
  driver_opts: dictionary,
  gw_priority: integer,
  interface_name: text,
  ipv4_address: text,
  ipv6_address: text,
  link_local_ips: texts,
  mac_address: text,
  priority: integer,
});

const envFile = shortOr(
  (node, context) => ({ path: path(node, context) }),
  record({ path, format: oneOf('raw'), required: flag }, { required: ['path'] }),
);

export const service = record({
  annotations: dictionary,
  attach: flag,
  blkio_config: blkio,
  build,
  cap_add: texts,
  cap_drop: texts,
  cgroup: oneOf('host', 'private'),
  cgroup_parent: text,
  command,
  configs: grants,
  container_name: text,
  cpu_count: count,
  cpu_percent: number,
  cpu_period: microseconds,
  cpu_quota: microseconds,
  cpu_rt_period: microseconds,
  cpu_rt_runtime: microseconds,
  cpu_shares: count,
  cpus: number,
  cpuset: text,
  credential_spec: record({ config: text, file: text, registry: text }),
  depends_on: namesOr({ condition: 'service_started', required: true }, dependency),
  deploy,
  develop: record({ watch: list(watch) }),
  device_cgroup_rules: texts,
  devices: list(device),
  dns: oneOrList(text),
  dns_opt: texts,
  dns_search: oneOrList(text),
  domainname: text,
  entrypoint: command,
  env_file: oneOrList(envFile),
  environment: variables,
  expose: texts,
  extends: shortOr(
    (node) => ({ service: node.text }),
    record({ service: text, file: path }, { required: ['service'] }),
  ),
  external_links: texts,
  extra_hosts: extraHosts,
  gpus,
  group_add: texts,
  healthcheck,
  hostname: text,
  image: text,
  init: flag,
  ipc: text,
  isolation: text,
  label_file: oneOrList(path),
  labels: dictionary,
  links: texts,
  logging: record({ driver: text, options: dictionary }),
  mac_address: text,
  mem_limit: size,
  mem_reservation: size,
  mem_swappiness: size,
  memswap_limit: size,
  models: namesOr(null, nullable(record({ endpoint_var: text, model_var: text }))),
  network_mode: text,
  networks: namesOr(null, nullable(attachment)),
  oom_kill_disable: flag,
  oom_score_adj: integer,
  pid: text,
  pids_limit: integer,
  platform: text,
  ports,
  post_start: list(hook),
  pre_start: list(record({ ...hookFields, image: text, per_replica: flag })),
  pre_stop: list(hook),
  privileged: flag,
  profiles: texts,
  provider: record({ type: text, options: anything }, { required: ['type'] }),
  pull_policy: chain(text, (node) => (node.text === 'if_not_present' ? node.with('missing') : node)),
  pull_refresh_after: text,
  read_only: flag,
  restart: restartCondition('on-failure:\\d+'),
  runtime: text,
  scale: count,
  secrets: grants,
  security_opt: texts,
  shm_size: size,
  stdin_open: flag,
  stop_grace_period: duration,
  stop_signal: text,
  storage_opt: dictionary,
  sysctls: dictionary,
  tmpfs: oneOrList(text),
  tty: flag,
  ulimits,
  use_api_socket: flag,
  user: text,
  userns_mode: text,
  uts: text,
  volumes: list(volumeMount),
  volumes_from: texts,
  working_dir: text,
  [EXTENSION]: serviceExtension,
});
