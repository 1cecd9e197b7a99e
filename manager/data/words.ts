import type { State } from '../state/state.ts';
import type { Group } from './groups.ts';
import { describe } from './mounts.ts';
import type { Want } from './wants.ts';

const MAX_NAMED = 3;

export function inWords(names: Iterable<string>, last = 'and'): string {
  const all = [...new Set(names)];
  const shown = all.length > MAX_NAMED ? [...all.slice(0, MAX_NAMED), `${all.length - MAX_NAMED} more`] : all;
  return shown.length < 2 ? (shown[0] ?? '') : `${shown.slice(0, -1).join(', ')} ${last} ${shown.at(-1)}`;
}

export function whereItIs(state: State, { mounted, nodes }: Want): string {
  const names = [...nodes].map(([id, name]) => (state.nodes.get(id) ? name : `${name} (removed from the cluster)`));
  return `${describe(mounted)} is on ${inWords(names.sort())}`;
}

/** What the user can do about data that is not where a task can go. `to` is a node to take it to. */
export function waysOut(state: State, { strength, mounted, nodes }: Want, to = 'NODE'): string {
  const { kind, name } = mounted;
  const there = inWords(nodes.values(), 'or');
  const isGone = [...nodes.keys()].every((id) => !state.nodes.get(id));
  const rejoin = isGone ? `it goes on when ${there} joins again with it; ` : '';
  if (strength === 'should') return `make ${name} on another node and deploy again, or set x-berth.sticky: false`;
  if (kind !== 'volume') return `${rejoin}to go elsewhere, copy it there and set x-berth.sticky: false`;
  const [only = 'NODE'] = nodes.size === 1 ? nodes.values() : [];
  const isAway = [...nodes.keys()].every((id) => state.nodes.get(id)?.status !== 'ready');
  const remove = `berth volume rm ${name}${isAway ? ` --node ${only} --forget` : ''}`;
  const giveUp = `"${remove}" or x-berth.sticky: false lets it start empty`;
  if (isGone) return `${rejoin}${giveUp}`;
  return `${isAway ? `once ${there} is back ` : ''}"berth volume move ${name} ${to}" takes it elsewhere, and ${giveUp}`;
}

export function whatIsShared({ members, sharings }: Group): string {
  return `${inWords(members.map(({ name }) => name).sort())} share ${inWords(sharings.map(({ what }) => what))}`;
}
