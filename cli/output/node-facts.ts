import type { Device, Fingerprint } from '../../shared/model/node.ts';
import { plural } from '../../shared/quantity.ts';
import type { Cell } from './table.ts';
import { shortList } from './text.ts';

const MAX_MEMBERS = 12;

export function pairs(record: Record<string, string | number> = {}): string[] {
  return Object.entries(record).map(([key, value]) => `${key}=${value}`);
}

export function listed(heading: string, values: string[]): Cell[][] {
  return values.map((value, index) => [index === 0 ? heading : '', value]);
}

function joined(heading: string, values: string[] = []): Cell[][] {
  return values.length > 0 ? [[heading, values.join(', ')]] : [];
}

function noted(name: string, ...notes: (string | false | undefined)[]): string {
  const said = notes.filter(Boolean);
  return said.length > 0 ? `${name} (${said.join(', ')})` : name;
}

function deviceLines({ vendor, type, model, id, healthy, attributes, paths = [] }: Device): string[] {
  const details = [...pairs(attributes), ...paths.filter((path) => path !== id)].join(' ');
  return [noted(`${vendor}/${type}/${model} ${id}`, !healthy && 'unhealthy'), ...(details ? [`  ${details}`] : [])];
}

/** What a host offers, beyond its platform, CPUs and memory. Lists that run to hundreds are cut: `--json` has them whole. */
export function factRows(facts: Fingerprint): Cell[][] {
  const each = <Value>(
    record: Record<string, Value> | undefined,
    say: (name: string, value: Value) => string,
  ): string[] => Object.entries(record ?? {}).map(([name, value]) => say(name, value));
  const { devicePaths = [] } = facts;
  return [
    ...listed('Engine labels', pairs(facts.engineLabels)),
    ...listed(
      'Attributes',
      each(facts.attributes, (key, value) => `${key}=${shortList(value.split(','), MAX_MEMBERS, ',')}`),
    ),
    ...joined(
      'Drivers',
      each(facts.drivers, (name, { detected, healthy }) =>
        noted(name, detected ? !healthy && 'unhealthy' : 'not detected'),
      ),
    ),
    ...joined('Networks', facts.networks),
    ...listed(
      'Plugins',
      each(facts.plugins, (kind, names) => `${kind}: ${names.join(', ') || '-'}`),
    ),
    ...joined('Generic resources', pairs(facts.genericResources)),
    ...listed(
      'Host volumes',
      each(facts.hostVolumes, (name, { path, readOnly }) => noted(`${name}=${path}`, readOnly && 'read-only')),
    ),
    ...listed(
      'CSI',
      each(facts.csi, (name, { healthy, maxVolumes }) =>
        noted(name, !healthy && 'unhealthy', !!maxVolumes && `up to ${plural(maxVolumes, 'volume')}`),
      ),
    ),
    ...listed('Devices', facts.devices?.flatMap(deviceLines) ?? []),
    ...listed('Device paths', devicePaths.length > 0 ? [shortList(devicePaths)] : []),
    ...joined('Unknown', facts.unknown),
  ];
}
