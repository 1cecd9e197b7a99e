// Finds installed units that conflict with a new one, and tells the user how to replace them.
import { parseAddress } from '../../shared/util/address.ts';
import { ROOT_DATA_DIR } from '../client/credential.ts';
import { shellWord } from '../output/text.ts';
import { flagsFor } from './settings.ts';
import type { Unit } from './systemd.ts';
import { type Role, unitFile, unitName } from './unit.ts';

const ADVERTISE = '--advertise=';

/**
 * The flags that `role` takes over from another unit. A manager advertises addresses and an agent a single host, which
 * under `up` is the host of the manager's first address.
 */
function inherited(role: Role, from: Pick<Unit, 'role' | 'settings'>): string[] {
  const flags = flagsFor(role, from.settings?.flags ?? []);
  if ((role === 'agent') === (from.role === 'agent')) return flags;
  const others = flags.filter((word) => !word.startsWith(ADVERTISE));
  const first = flags.find((word) => word.startsWith(ADVERTISE))?.slice(ADVERTISE.length);
  return role === 'agent' && first ? [...others, `${ADVERTISE}${parseAddress(first).host}`] : others;
}

/** The install command for `role` with the old units' flags and data directory, so that it finds the existing store. */
export function installLine(role: Role, conflicting: Pick<Unit, 'role' | 'settings'>[]): string {
  const env = Object.entries(Object.assign({}, ...conflicting.map(({ settings }) => settings?.env)));
  const dataDir = conflicting[0]?.settings?.dataDir ?? ROOT_DATA_DIR;
  const flags = new Set(conflicting.flatMap((unit) => inherited(role, unit)));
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

/** Throws if an installed unit conflicts with this role. The error lists the commands that replace that unit. */
export function checkConflicts(role: Role, units: Unit[], hasToken = false): void {
  if (role === 'agent' && hasToken && units.some((unit) => unit.role === 'up'))
    throw new Error('this machine already runs "berth up", so it is a node; use the token on the one that is to join');
  const foreign = units.filter((unit) => unit.role === role && !unit.settings);
  if (foreign.length > 0) {
    const headline = `${unitFile(role)} was not written by "berth install". To replace it, keeping its data and containers, first:`;
    throw refusal(headline, removalLines(foreign));
  }
  const conflicting = units.filter(
    (unit) => unit.role !== role && unit.settings && (role === 'up' || unit.role === 'up'),
  );
  if (conflicting.length === 0) return;
  const runs = conflicting.map((unit) => `"berth ${unit.role}"`).join(' and ');
  const replacements: Role[] = role === 'up' ? ['up'] : ['manager', 'agent'];
  const instead = replacements.map((each) => `"berth ${each}"`).join(' and ');
  throw refusal(`this machine already runs ${runs}. To run ${instead} instead, keeping its data and containers:`, [
    ...removalLines(conflicting),
    ...replacements.map((each) => installLine(each, conflicting)),
  ]);
}
