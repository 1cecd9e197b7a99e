import { parseAddress } from '../../shared/util/address.ts';
import { ROOT_DATA_DIR } from '../client/credential.ts';
import { shellWord } from '../output/text.ts';
import { flagsFor } from './settings.ts';
import type { Unit } from './systemd.ts';
import { type Role, unitFile, unitName } from './unit.ts';

const ADVERTISE = '--advertise=';

/** A manager advertises addresses and an agent one host, which in `up` is that of the manager's first address. */
function inherited(role: Role, from: Pick<Unit, 'role' | 'settings'>): string[] {
  const flags = flagsFor(role, from.settings?.flags ?? []);
  if ((role === 'agent') === (from.role === 'agent')) return flags;
  const others = flags.filter((word) => !word.startsWith(ADVERTISE));
  const first = flags.find((word) => word.startsWith(ADVERTISE))?.slice(ADVERTISE.length);
  return role === 'agent' && first ? [...others, `${ADVERTISE}${parseAddress(first).host}`] : others;
}

/** Without the earlier flags and data directory, the new unit would start on an empty store. */
export function installLine(role: Role, rivals: Pick<Unit, 'role' | 'settings'>[]): string {
  const env = Object.entries(Object.assign({}, ...rivals.map(({ settings }) => settings?.env)));
  const dataDir = rivals[0]?.settings?.dataDir ?? ROOT_DATA_DIR;
  const flags = new Set(rivals.flatMap((unit) => inherited(role, unit)));
  const words = [...(dataDir === ROOT_DATA_DIR ? [] : [`--data-dir=${dataDir}`]), ...flags].map(shellWord);
  return ['sudo', ...env.map(([name, value]) => shellWord(`${name}=${value}`)), 'berth install', role, ...words].join(
    ' ',
  );
}

function removalLines(units: Unit[]): string[] {
  return [
    `sudo systemctl disable --now ${units.map(({ role }) => unitName(role)).join(' ')}`,
    `sudo rm ${units.map(({ role }) => unitFile(role)).join(' ')}`,
  ];
}

function refusal(headline: string, commands: string[]): Error {
  return new Error([headline, ...commands.map((line) => `  ${line}`)].join('\n'));
}

/** Throws if another unit is in the way, with the commands that put this one in its place. */
export function checkRoom(role: Role, units: Unit[]): void {
  const foreign = units.filter((unit) => unit.role === role && !unit.settings);
  if (foreign.length > 0) {
    const headline = `${unitFile(role)} was not written by "berth install". To replace it, keeping its data and containers, first:`;
    throw refusal(headline, removalLines(foreign));
  }
  const rivals = units.filter((unit) => unit.role !== role && unit.settings && (role === 'up' || unit.role === 'up'));
  if (rivals.length === 0) return;
  const runs = rivals.map((unit) => `"berth ${unit.role}"`).join(' and ');
  const successors: Role[] = role === 'up' ? ['up'] : ['manager', 'agent'];
  const instead = successors.map((each) => `"berth ${each}"`).join(' and ');
  throw refusal(`this machine already runs ${runs}. To run ${instead} instead, keeping its data and containers:`, [
    ...removalLines(rivals),
    ...successors.map((each) => installLine(each, rivals)),
  ]);
}
