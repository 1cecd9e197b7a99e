import { isIP } from 'node:net';
import type { Hook, Settings } from '../../../shared/model/settings.ts';
import { portRange } from '../schema/ports.ts';
import { didYouMean } from '../tree.ts';
import { canonical, type Draft, type Row } from './draft.ts';
import type { Field } from './field.ts';
import { securityOptions } from './security.ts';
import { borrowsNetwork, warnOfBorrowed } from './shares.ts';

type Read<Value> = (field: Field, draft: Draft) => Value | Promise<Value>;

/** Every port, for TCP and UDP. The engine is sent each by itself. */
const MAX_EXPOSED_PORTS = 131_070;
const ULIMITS = 'core cpu data fsize locks memlock msgqueue nice nofile nproc rss rtprio rttime sigpending stack'.split(
  ' ',
);

/** A value that says nothing is left out, so that writing a default down replaces no task. */
function setting<Key extends keyof Settings>(key: Key, read: Read<Settings[Key]>): Row {
  return async (field, draft) => {
    const value = await read(field, draft);
    if (value === undefined || (Array.isArray(value) && value.length === 0)) return;
    draft.container.settings = { ...draft.container.settings, [key]: value };
  };
}

function ofOwnNetwork(key: string, row: Row): Record<string, Row> {
  return { [key]: (field, draft) => (borrowsNetwork(draft) ? warnOfBorrowed(key, field, draft) : row(field, draft)) };
}

const text = (field: Field): string => field.text;
const on = (field: Field): true | undefined => field.on;
const inOrder = (field: Field): string[] => [...new Set(field.texts.filter(Boolean))];
const asSet = (field: Field): string[] | undefined => canonical(inOrder(field));
const dictionary = (field: Field): Field['dictionary'] => field.dictionary;
const nonZero = (field: Field): number | undefined => field.number || undefined;

function oneOf(...words: string[]): Read<string> {
  return ({ text, node }) =>
    words.includes(text) ? text : node.fail(`expected ${words.join(' or ')}${didYouMean(text, words)}`);
}

function dns(field: Field): string[] {
  for (const item of field.items) if (item.text && !isIP(item.text)) item.node.fail('expected an IP address');
  return inOrder(field);
}

function extraHosts(field: Field): string[] {
  return field.items.map((item) => {
    const [host, address = ''] = item.text.split(/=(.*)/s);
    if (address !== 'host-gateway' && !isIP(address)) item.node.fail('expected an IP address or host-gateway');
    return `${host}:${address}`;
  });
}

function expose(field: Field): string[] | undefined {
  let total = 0;
  const entries = field.items.map((item) => {
    // Files often have HOST:CONTAINER here, and Compose lets that pass.
    const [, ports = '', protocol = 'tcp'] =
      /^(?:.*:)?([^/]*)(?:\/(tcp|udp|sctp))?$/.exec(item.text.toLowerCase()) ?? [];
    const { first, last } = portRange(ports, item.node);
    total += last - first + 1;
    if (total > MAX_EXPOSED_PORTS) item.node.fail(`more than the limit of ${MAX_EXPOSED_PORTS} ports are exposed`);
    return `${first}${last > first ? `-${last}` : ''}/${protocol}`;
  });
  return canonical(entries);
}

function macAddress(field: Field): string {
  return /^[\da-f]{2}([:-][\da-f]{2}){5}$/i.test(field.text)
    ? field.text
    : field.node.fail('expected a MAC address, such as 02:42:ac:11:00:02');
}

function ulimits(field: Field): Settings['ulimits'] {
  return field.entries.map(([name, limit]) => {
    if (!ULIMITS.includes(name)) limit.node.failAtKey(`unknown ulimit${didYouMean(name, ULIMITS)}`);
    const [soft, hard] = [(limit.get('soft') ?? limit).number, (limit.get('hard') ?? limit).number];
    if (hard !== -1 && (soft > hard || soft === -1)) limit.node.failAtKey('the soft limit is above the hard one');
    return { name, soft, hard };
  });
}

function blkio(field: Field): Settings['blkio'] {
  const pathOf = (item: Field): string => item.get('path')?.text ?? item.node.fail('"path" is missing');
  const amountOf = (item: Field, key: string): number => item.get(key)?.number ?? item.node.fail(`"${key}" is missing`);
  const rates = (key: string): { path: string; rate: number }[] | undefined =>
    canonical(field.get(key)?.items.map((item) => ({ path: pathOf(item), rate: amountOf(item, 'rate') })) ?? []);
  const weights = field.get('weight_device')?.items ?? [];
  const all = {
    weight: field.get('weight')?.number || undefined,
    deviceWeights: canonical(weights.map((item) => ({ path: pathOf(item), weight: amountOf(item, 'weight') }))),
    readBps: rates('device_read_bps'),
    writeBps: rates('device_write_bps'),
    readIops: rates('device_read_iops'),
    writeIops: rates('device_write_iops'),
  };
  return Object.values(all).some(Boolean) ? all : undefined;
}

function hooks(field: Field): Hook[] {
  return field.items.map((item) => ({
    command: item.get('command')?.texts ?? [],
    user: item.get('user')?.text,
    privileged: item.get('privileged')?.on,
    workingDir: item.get('working_dir')?.text,
    environment: item.get('environment')?.dictionary,
  }));
}

function externalLinks(field: Field): string[] | undefined {
  return canonical(field.texts.map((link) => (link.includes(':') ? link : `${link}:${link}`)));
}

/** Comes after the mode, the replicas and the update's settings. */
function containerName(field: Field, { spec, warn }: Draft): string {
  if ((spec.replicas ?? 1) > 1)
    field.node.failAtKey(
      `only one container can have the name, and there are ${spec.replicas} replicas; remove one of the two`,
    );
  if (spec.schedule?.overlap === 'allow')
    field.node.failAtKey('only one container can have the name, so runs cannot overlap; remove one of the two');
  for (const config of [spec.updateConfig, spec.rollbackConfig]) {
    if (config?.order !== 'start-first') continue;
    config.order = 'stop-first';
    warn(field, 'order: start-first is not applied, since two containers cannot have one container_name');
  }
  return field.text;
}

/** They come after `network_mode`. */
export const SETTING_ROWS: Record<string, Row> = {
  container_name: setting('containerName', containerName),
  ...ofOwnNetwork('hostname', setting('hostname', text)),
  domainname: setting('domainname', text),
  user: setting('user', text),
  group_add: setting('groupAdd', asSet),
  working_dir: setting('workingDir', text),
  tty: setting('tty', on),
  stdin_open: setting('stdinOpen', on),
  // An engine can have an init by default, so `false` says something.
  init: setting('init', (field) => field.on ?? false),
  annotations: setting('annotations', dictionary),
  post_start: setting('postStart', hooks),
  pre_stop: setting('preStop', hooks),
  ...ofOwnNetwork('dns', setting('dns', dns)),
  dns_search: setting('dnsSearch', inOrder),
  dns_opt: setting('dnsOptions', inOrder),
  ...ofOwnNetwork('extra_hosts', setting('extraHosts', extraHosts)),
  ...ofOwnNetwork('expose', setting('expose', expose)),
  ...ofOwnNetwork('mac_address', setting('macAddress', macAddress)),
  ...ofOwnNetwork('external_links', setting('externalLinks', externalLinks)),
  privileged: setting('privileged', on),
  read_only: setting('readOnly', on),
  cap_add: setting('capAdd', asSet),
  cap_drop: setting('capDrop', asSet),
  security_opt: setting('securityOptions', securityOptions),
  device_cgroup_rules: setting('deviceCgroupRules', asSet),
  sysctls: setting('sysctls', dictionary),
  uts: setting('utsMode', oneOf('host')),
  userns_mode: setting('usernsMode', text),
  cgroup: setting('cgroupnsMode', text),
  cgroup_parent: setting('cgroupParent', text),
  storage_opt: setting('storageOptions', dictionary),
  ulimits: setting('ulimits', ulimits),
  shm_size: setting('shmBytes', nonZero),
  memswap_limit: setting('memorySwapBytes', nonZero),
  mem_swappiness: setting('swappiness', (field) => field.number),
  oom_kill_disable: setting('oomKillDisable', on),
  oom_score_adj: setting('oomScoreAdjust', nonZero),
  cpu_shares: setting('cpuShares', nonZero),
  cpuset: setting('cpuset', text),
  cpu_period: setting('cpuPeriodUs', nonZero),
  cpu_quota: setting('cpuQuotaUs', nonZero),
  cpu_rt_period: setting('cpuRealtimePeriodUs', nonZero),
  cpu_rt_runtime: setting('cpuRealtimeRuntimeUs', nonZero),
  blkio_config: setting('blkio', blkio),
  isolation: (field, { warn }) => {
    if (field.text !== 'default') warn(field, 'isolation is not applied: it is for Windows containers');
  },
  // It says whether `docker compose up` prints the service's log, and a deploy prints none.
  attach: () => {},
};
