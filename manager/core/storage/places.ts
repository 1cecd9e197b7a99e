import type { VolumeView } from '../../../shared/api/volumes.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { didYouMean } from '../../../shared/util/suggest.ts';
import { dataKey } from '../state/pins.ts';
import { baseOf, holdsRoom, isAnswering } from '../state/queries.ts';
import type { State } from '../state/state.ts';
import { volumesIn } from './inventory.ts';
import { isUnnamed, nameOn } from './mounts.ts';
import { volumesOf } from './repinning.ts';

// Lists volumes by node, for `berth volume ls` and the commands that act on one volume.

/** One volume on one node. */
export interface Place extends VolumeView {
  nodeId: string;
}

export function placeOn(state: State, nodeId: string, name: string, nodeName = nodeId): Place {
  const node = state.nodes.get(nodeId);
  return {
    nodeId,
    name,
    node: node?.name ?? nodeName,
    nodeState: node ? (isAnswering(state, nodeId) ? 'connected' : 'away') : 'removed',
    driver: 'local',
    local: true,
    stack: null,
    state: 'present',
    movingTo: null,
    usedBy: [],
    pinned: [],
    anonymous: null,
  };
}

/** Adds the owner of an anonymous volume, from its pin. The owner is the same for every node's copy. */
function withOwner(state: State, place: Place): Place {
  const [pin] = state.pins.byData.of(dataKey({ kind: 'volume', name: place.name })).values();
  if (!pin?.isAnonymous) return place;
  const { service, target = '' } = pin;
  return { ...place, stack: state.services.get(service)?.stack ?? place.stack, anonymous: { service, target } };
}

function placesOn(state: State, nodeId: string): Place[] {
  const { tables, setAsideByNode } = state.volumes;
  const node = state.nodes.get(nodeId);
  const inventory = state.volumes.inventories.get(nodeId);
  const places = new Map<string, Place>();
  for (const { name, driver, isLocal, stack = null } of inventory ? volumesIn(inventory) : []) {
    const place = { ...placeOn(state, nodeId, name), driver, local: isLocal, stack };
    const move = tables.volumeMove.get(name);
    const movingTo = move?.fromNodeId === nodeId ? state.nodes.get(move.toNodeId)?.name : undefined;
    places.set(name, movingTo ? { ...place, state: 'moving', movingTo } : place);
  }
  for (const { volume, what, isSuperseded } of setAsideByNode.of(nodeId).values()) {
    places.set(volume, { ...placeOn(state, nodeId, volume), state: isSuperseded ? 'superseded' : what });
  }
  const add = (list: string[] | undefined, service: string): unknown => list?.includes(service) || list?.push(service);
  for (const pin of state.pins.byNode.of(nodeId).values()) {
    if (pin.kind !== 'volume' || isUnnamed(pin)) continue;
    const name = nameOn(node, pin);
    const place = places.get(name) ?? {
      ...placeOn(state, nodeId, name, pin.nodeName),
      state: inventory ? 'missing' : 'present',
    };
    places.set(name, place);
    add(place.pinned, pin.service);
  }
  for (const task of places.size > 0 ? state.tasksByNode.of(nodeId).values() : []) {
    for (const mounted of holdsRoom(task) ? volumesOf(state, task.spec, baseOf(task)) : [])
      add(places.get(nameOn(node, mounted))?.usedBy, task.spec.service);
  }
  return [...places.values()].map((place) => withOwner(state, place));
}

/** Whether this is the volume in use, and not a copy that a move has set aside. */
export function isLive({ state }: Place): boolean {
  return !['original', 'superseded', 'copy'].includes(state);
}

export function byNameAndNode(a: VolumeView, b: VolumeView): number {
  return a.name === b.name ? a.node.localeCompare(b.node, 'en', { numeric: true }) : a.name < b.name ? -1 : 1;
}

/** Every named volume that a node has, and every volume that a slot is pinned to. */
export function allPlaces(state: State): Place[] {
  const nodeIds = new Set([...state.nodes.keys(), ...state.pins.byNode.names()]);
  return [...nodeIds].flatMap((nodeId) => placesOn(state, nodeId)).sort(byNameAndNode);
}

const NOTES: Partial<Record<Place['state'], string>> = {
  original: ' (the original of a move)',
  superseded: ' (a copy that was given up)',
  copy: ' (an unfinished copy)',
};

/**
 * The one location that the user means, or a refusal that lists the choices. `flag` is the option that names a node.
 */
export function choosePlace(all: Place[], name: string, node: string | undefined, flag: string): Place {
  const named = all.filter((place) => place.name === name);
  if (named.length === 0) {
    const unprefixed = all.find((place) => place.name === `${place.stack}_${name}`);
    const hint = unprefixed
      ? `; did you mean ${unprefixed.name}?`
      : didYouMean(name, new Set(all.map((place) => place.name)));
    throw new Refusal('not-found', `there is no volume ${name}${hint}`);
  }
  const where = named.slice(0, 10).map((place) => place.node + (NOTES[place.state] ?? ''));
  const list = where.join(', ') + (named.length > where.length ? ` and ${named.length - where.length} more` : '');
  const meant = named.filter((place) => node === undefined || place.node === node || place.nodeId === node);
  // A node that was removed and joined again under the same name is listed twice. The removed one comes first.
  const [first] = meant.toSorted((a, b) => Number(b.nodeState === 'removed') - Number(a.nodeState === 'removed'));
  if (!first) throw new Refusal('not-found', `${node} has no volume ${name}; it is on ${list}`);
  if (node === undefined && meant.length > 1)
    throw new Refusal('conflict', `${name} is on ${list}; say which with ${flag}`);
  return first;
}
