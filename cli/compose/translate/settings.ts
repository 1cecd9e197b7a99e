// Translates the Compose keys that are listed in shared/model/settings.ts.
import { isIP } from 'node:net';
import { resolve } from 'node:path';
import { z } from 'zod';
import { SETTING_ROWS, type SettingRow, type Settings } from '../../../shared/model/settings.ts';
import { portRange } from '../schema/ports.ts';
import { didYouMean } from '../tree.ts';
import { canonical, type Draft, type Row } from './draft.ts';
import type { Field } from './field.ts';
import { sharesNetwork, warnOfSharedNetwork } from './namespaces.ts';

type Read<Value> = (field: Field, draft: Draft) => Value | Promise<Value>;

/** Every TCP and UDP port. There is a limit because Docker is sent each port separately. */
const MAX_EXPOSED_PORTS = 131_070;
const ULIMITS = 'core cpu data fsize locks memlock msgqueue nice nofile nproc rss rtprio rttime sigpending stack'.split(
  ' ',
);

const inOrder = (field: Field): string[] => [...new Set(field.texts.filter(Boolean))];
const asSet = (field: Field): string[] | undefined => canonical(inOrder(field));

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

function externalLinks(field: Field): string[] | undefined {
  return canonical(field.texts.map((link) => (link.includes(':') ? link : `${link}:${link}`)));
}

/** Must run after the rows for the mode, the replicas and `update_config`. */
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

/** Reads a value of this type as it is written. An object's keys are its fields in snake case. */
function readerOf(type: z.core.$ZodType): (field: Field) => unknown {
  if (type instanceof z.ZodString || type instanceof z.ZodEnum) return (field) => field.text;
  if (type instanceof z.ZodNumber) return (field) => field.number;
  if (type instanceof z.ZodBoolean) return (field) => field.on ?? false;
  if (type instanceof z.ZodRecord && type.valueType instanceof z.ZodString) return (field) => field.dictionary;
  if (type instanceof z.ZodOptional)
    return type.unwrap() instanceof z.ZodBoolean ? (field) => field.on : readerOf(type.unwrap());
  if (type instanceof z.ZodArray) {
    const read = readerOf(type.element);
    return (field) => field.items.map(read);
  }
  if (type instanceof z.ZodObject) {
    const readers = Object.entries(type.shape).map(([name, each]) => {
      const [key, read] = [name.replace(/[A-Z]/g, '_$&').toLowerCase(), readerOf(each)];
      return (field: Field) => {
        const value = field.get(key);
        return [name, value && read(value)];
      };
    });
    return (field) => Object.fromEntries(readers.map((read) => read(field)));
  }
  throw new Error(`a setting with a ${type._zod.def.type} in it needs an entry in OWN_READERS`);
}

/** How a setting is read unless `OWN_READERS` has it. `false` and 0 count as not set. */
function defaultReaderOf(type: z.ZodType): Read<unknown> {
  const read = readerOf(type);
  return (field) => (type instanceof z.ZodString ? read(field) : read(field) || undefined);
}

/** For a value that is checked, converted or sorted, or whose `false` or 0 has to reach Docker. */
const OWN_READERS: { [Name in keyof Settings]: Read<Settings[Name]> } = {
  containerName,
  groupAdd: asSet,
  // An engine can be configured to add an init by default, so `false` has to reach it.
  init: (field) => field.on ?? false,
  dns,
  dnsSearch: inOrder,
  dnsOptions: inOrder,
  extraHosts,
  expose,
  macAddress,
  externalLinks,
  capAdd: asSet,
  capDrop: asSet,
  securityOptions,
  deviceCgroupRules: asSet,
  utsMode: oneOf('host'),
  ulimits,
  swappiness: (field) => field.number,
  blkio,
};

/** Docker refuses these keys for a container that is in another container's network namespace. */
const NEED_OWN_NETWORK = ['hostname', 'dns', 'extra_hosts', 'expose', 'mac_address', 'external_links'];

/** These keys may name another service, so namespaces.ts translates them. */
const MAY_NAME_A_SERVICE = ['pid', 'ipc', 'volumes_from'];

/** An empty value is left out of the spec, so that writing a default into the file replaces no task. */
function rowOf({ key, field: name, type }: SettingRow): Row {
  const read = OWN_READERS[name] ?? defaultReaderOf(type);
  return async (field, draft) => {
    if (NEED_OWN_NETWORK.includes(key) && sharesNetwork(draft)) return warnOfSharedNetwork(key, field, draft);
    const value = await read(field, draft);
    if (value === undefined || (Array.isArray(value) && value.length === 0)) return;
    draft.container.settings = { ...draft.container.settings, [name]: value };
  };
}

/** These rows must run after `network_mode`. */
export const CONTAINER_ROWS: Record<string, Row> = Object.fromEntries(
  SETTING_ROWS.filter(({ key }) => !MAY_NAME_A_SERVICE.includes(key)).map((row) => [row.key, rowOf(row)]),
);

const BUILT_IN_PROFILES = ['unconfined', 'builtin'];

/** Reads a seccomp profile into the spec. Docker takes the profile's JSON, so the nodes need no copy of the file. */
async function profileOf(path: string, item: Field, { loaded }: Draft): Promise<string> {
  const { file, text } = await loaded.read(resolve(loaded.directory, path), item.node);
  try {
    JSON.parse(text);
  } catch {
    item.node.fail(`the seccomp profile${item.node.origin.interpolated ? '' : ` ${file}`} is not valid JSON`);
  }
  // Strips the white space by pattern, because parsing and printing would round the 64-bit masks in a profile.
  return text.replace(/("[^"\\]*(?:\\.[^"\\]*)*")|\s+/g, '$1');
}

async function securityOptions(field: Field, draft: Draft): Promise<string[] | undefined> {
  const options: string[] = [];
  for (const item of field.items) {
    const [, name, value] = /^([^=:]+)(?:[=:](.+))?$/s.exec(item.text) ?? [];
    if (value === undefined && name !== 'no-new-privileges') item.node.fail('expected NAME=VALUE or no-new-privileges');
    const isFile =
      name === 'seccomp' && value !== undefined && !BUILT_IN_PROFILES.includes(value) && !value.startsWith('{');
    // Always with "=": engines warn of the older ":".
    options.push(value === undefined ? item.text : `${name}=${isFile ? await profileOf(value, item, draft) : value}`);
  }
  return canonical(options);
}
