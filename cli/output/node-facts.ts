// The description of a machine that `node inspect` and `fingerprint` print.
import type { SurveyedNode } from '../../agent/index.ts';
import type { Device, Fingerprint } from '../../shared/model/node.ts';
import { formatPlatform } from '../../shared/model/platform.ts';
import { formatBytes, plural } from '../../shared/util/quantity.ts';
import { align, type Cell, table } from './table.ts';
import { shortList } from './text.ts';

const FLAGS_PER_LINE = 12;

/** The fields that a cluster's node and a machine examined by `berth fingerprint` have in common. */
type Described = Pick<SurveyedNode, 'name' | 'hostname' | 'agentVersion' | 'labels' | 'fingerprint'> & {
  datacenter?: string | null | undefined;
  class?: string | null | undefined;
};

function each<Value>(
  record: Record<string, Value> | undefined,
  format: (name: string, value: Value) => string,
): string[] {
  return Object.entries(record ?? {}).map(([name, value]) => format(name, value));
}

export function pairs(record: Record<string, string | number> | undefined): string[] {
  return each(record, (key, value) => `${key}=${value}`);
}

function listed(heading: string, values: string[]): Cell[][] {
  return values.map((value, index) => [index === 0 ? heading : '', value]);
}

function noted(name: string, ...notes: (string | false | undefined)[]): string {
  const said = notes.filter(Boolean);
  return said.length > 0 ? `${name} (${said.join(', ')})` : name;
}

function engineText({ engine, attributes }: Fingerprint): string | undefined {
  if (engine?.reachable === false) return `can't be reached${engine.error ? `: ${engine.error}` : ''}`;
  return attributes?.['engine.version'] && `Docker ${attributes['engine.version']}`;
}

function offerRows(facts: Fingerprint): Cell[][] {
  const drivers = each(facts.drivers, (name, { detected, healthy }) =>
    noted(name, detected ? !healthy && 'unhealthy' : 'not detected'),
  );
  const plugins = each(facts.plugins, (kind, names) => `${kind}: ${names.join(', ') || '-'}`);
  const volumes = each(facts.hostVolumes, (name, { path, readOnly }) =>
    noted(`${name}=${path}`, readOnly && 'read-only'),
  );
  const ids = Object.entries(facts.namedResources ?? {}).map(([kind, all]) => [kind, all.join(',')]);
  const csi = each(facts.csi, (name, { healthy, maxVolumes }) =>
    noted(name, !healthy && 'unhealthy', !!maxVolumes && `up to ${plural(maxVolumes, 'volume')}`),
  );
  return [
    ['Platform', facts.platform && formatPlatform(facts.platform)],
    ['CPUs for tasks', facts.cpus],
    ['Memory for tasks', facts.memoryBytes && formatBytes(facts.memoryBytes)],
    ['Generic resources', pairs({ ...facts.genericResources, ...Object.fromEntries(ids) }).join(', ')],
    ['Engine', engineText(facts)],
    ...listed('Engine labels', pairs(facts.engineLabels)),
    ['Drivers', drivers.join(', ')],
    ['Networks', facts.networks?.join(', ')],
    ...listed('Plugins', plugins),
    ...listed('Host volumes', volumes),
    ...listed('CSI', csi),
    ['Device paths', shortList(facts.devicePaths ?? [])],
    ['Unknown', facts.unknown?.join(', ')],
  ];
}

function attributeRows([key, value]: [string, string]): Cell[][] {
  const lines = key === 'cpu.flags' ? value.match(new RegExp(`([^,]+,?){1,${FLAGS_PER_LINE}}`, 'g')) : [value];
  return listed(`  ${key}`, lines ?? []);
}

function deviceLines(devices: Device[]): string[] {
  if (devices.length === 0) return ['No GPU, serial stick or declared device was found.'];
  return table(devices, {
    DEVICE: ({ vendor, type, model }) => `${vendor}/${type}/${model}`,
    ID: ({ id }) => id,
    HEALTH: ({ healthy }) => (healthy ? 'healthy' : 'unhealthy'),
    DETAILS: ({ id, attributes, paths = [] }) =>
      [...pairs(attributes), ...paths.filter((path) => path !== id)].join(', '),
  });
}

/** Describes a machine. `clusterRows` add what only its cluster knows. Long lists are cut; `--json` has them whole. */
export function nodeFacts(node: Described, clusterRows: Cell[][] = []): string[] {
  const { attributes = {}, devices = [] } = node.fingerprint;
  const rows: Cell[][] = [
    ['Name', node.name],
    ...clusterRows,
    ['Hostname', node.hostname],
    ['Agent', node.agentVersion],
    ['Datacenter', node.datacenter],
    ['Class', node.class],
    ...listed('Labels', pairs(node.labels)),
    ...offerRows(node.fingerprint),
  ];
  const sorted = Object.entries(attributes).sort(([a], [b]) => (a < b ? -1 : 1));
  return [
    ...align(rows.filter(([, value]) => (value ?? '') !== '')),
    '',
    'Attributes, which constraints name as node.attr.NAME:',
    ...align(sorted.flatMap(attributeRows)),
    '',
    ...deviceLines(devices),
  ];
}
