import type { SurveyedNode } from '../../agent/index.ts';
import type { Device, Fingerprint } from '../../shared/model/node.ts';
import { formatBytes, plural } from '../../shared/quantity.ts';
import { align, type Cell, table } from './table.ts';

const FLAGS_PER_LINE = 12;

function pairs(values: Record<string, string | number> = {}): string {
  return Object.entries(values)
    .map(([key, value]) => `${key}=${value}`)
    .join(', ');
}

function engineText({ engine, attributes }: Fingerprint): string {
  return engine?.reachable ? `Docker ${attributes?.['engine.version']}` : `can't be reached: ${engine?.error}`;
}

function attributeRows([key, value]: [string, string]): Cell[][] {
  if (key !== 'cpu.flags') return [[`  ${key}`, value]];
  const lines = value.match(new RegExp(`([^,]+,?){1,${FLAGS_PER_LINE}}`, 'g')) ?? [];
  return lines.map((line, index) => [index === 0 ? `  ${key}` : '', line]);
}

function deviceLines(devices: Device[]): string[] {
  return table(devices, {
    DEVICE: ({ vendor, type, model }) => `${vendor}/${type}/${model}`,
    ID: ({ id }) => id,
    HEALTH: ({ healthy }) => (healthy ? 'healthy' : 'unhealthy'),
    DETAILS: ({ attributes, paths = [] }) => [pairs(attributes), ...paths].filter(Boolean).join(', '),
  });
}

export function fingerprintLines({ fingerprint, ...node }: SurveyedNode): string[] {
  const { platform, cpus, memoryBytes, plugins, devices = [], devicePaths, hostVolumes = {} } = fingerprint;
  const volumes = Object.entries(hostVolumes).map(
    ([name, { path, readOnly }]) => `${name}=${path}${readOnly ? ' (read-only)' : ''}`,
  );
  const rows: Cell[][] = [
    ['Node', node.name],
    ['Datacenter', node.datacenter],
    ['Class', node.class],
    ['Labels', pairs(node.labels)],
    ['Platform', [platform?.os, platform?.arch, platform?.variant].filter(Boolean).join('/')],
    ['CPUs for tasks', cpus],
    ['Memory for tasks', memoryBytes && formatBytes(memoryBytes)],
    ['Generic resources', pairs(fingerprint.genericResources)],
    ['Host volumes', volumes.join(', ')],
    ['Networks', fingerprint.networks?.join(', ')],
    ['Engine', engineText(fingerprint)],
    ['Engine labels', pairs(fingerprint.engineLabels)],
    [
      'Runtimes',
      Object.keys(fingerprint.drivers ?? {})
        .filter((name) => name !== 'docker')
        .join(', '),
    ],
    ['Volume plugins', plugins?.volume?.join(', ')],
    ['Network plugins', plugins?.network?.join(', ')],
    ['Log plugins', plugins?.log?.join(', ')],
    ['Device paths', devicePaths && `${plural(devicePaths.length, 'path')} under /dev; --json lists them`],
    ['Unknown', fingerprint.unknown?.join(', ')],
  ];
  const attributes = Object.entries(fingerprint.attributes ?? {}).sort(([a], [b]) => (a < b ? -1 : 1));
  return [
    ...align(rows.filter(([, value]) => value !== undefined && value !== '')),
    '',
    'Attributes, which constraints name as node.attr.NAME:',
    ...align(attributes.flatMap(attributeRows)),
    '',
    ...(devices.length > 0 ? deviceLines(devices) : ['No GPU, serial stick or declared device was found.']),
  ];
}
