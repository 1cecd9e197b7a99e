import type { VolumeView } from '../../../shared/api/volumes.ts';
import { isVolumeName, stagingVolumeOf } from '../../../shared/model/storage.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { didYouMean } from '../../../shared/util/suggest.ts';
import { compareNames } from '../../../shared/util/text.ts';
import { dataKey } from '../state/pins.ts';
import { baseOf, holdsRoom, isAnswering, isPerNode, isStopped } from '../state/queries.ts';
import type { State } from '../state/state.ts';
import { volumesIn } from './inventory.ts';
import { dataNameOf, isUnnamed, nameOn } from './mounts.ts';
import { pinsHolding } from './pinning.ts';
import { volumesOf } from './repinning.ts';

// Lists volumes by node, for `berth volume ls` and the commands that act on one volume.

/** One volume on one node. */
export interface VolumeLocation extends VolumeView {
  nodeId: string;
}

export function locationOn(state: State, nodeId: string, name: string, nodeName = nodeId): VolumeLocation {
  const node = state.nodes.get(nodeId);
  return {
    nodeId,
    name,
    node: node?.name ?? nodeName,
    nodeState: node ? (isAnswering(state, nodeId) ? 'connected' : 'away') : 'removed',
    driver: isVolumeName(name) ? 'local' : 'folder',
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
function withOwner(state: State, location: VolumeLocation): VolumeLocation {
  const [pin] = state.pins.byData.of(dataKey({ kind: 'volume', name: location.name })).values();
  if (!pin?.isAnonymous) return location;
  const { service, target = '' } = pin;
  return { ...location, stack: state.services.get(service)?.stack ?? location.stack, anonymous: { service, target } };
}

function locationsOn(state: State, nodeId: string, withFolders: boolean): VolumeLocation[] {
  const { tables, setAsideByNode } = state.volumes;
  const node = state.nodes.get(nodeId);
  const inventory = state.volumes.inventories.get(nodeId);
  const locations = new Map<string, VolumeLocation>();
  for (const { name, driver, isLocal, stack = null } of inventory ? volumesIn(inventory) : []) {
    const location = { ...locationOn(state, nodeId, name), driver, local: isLocal, stack };
    const move = tables.volumeMove.get(name);
    const movingTo = move?.fromNodeId === nodeId ? state.nodes.get(move.toNodeId)?.name : undefined;
    locations.set(name, movingTo ? { ...location, state: 'moving', movingTo } : location);
  }
  for (const { volume, what, isSuperseded } of setAsideByNode.of(nodeId).values()) {
    locations.set(volume, { ...locationOn(state, nodeId, volume), state: isSuperseded ? 'superseded' : what });
  }
  for (const { stagingId, service } of tables.standby.values()) {
    const location = locations.get(stagingVolumeOf(stagingId));
    const stack = state.services.get(service)?.stack ?? null;
    if (location) locations.set(location.name, { ...location, state: 'standby', stack, usedBy: [service] });
  }
  const add = (list: string[] | undefined, service: string): unknown => list?.includes(service) || list?.push(service);
  for (const pin of state.pins.byNode.of(nodeId).values()) {
    if ((pin.kind !== 'volume' && !withFolders) || isUnnamed(pin)) continue;
    const name = dataNameOf(node, pin);
    const location = locations.get(name) ?? {
      ...locationOn(state, nodeId, name, pin.nodeName),
      state: inventory && pin.kind === 'volume' ? 'missing' : 'present',
    };
    locations.set(name, location);
    add(location.pinned, pin.service);
    // As under Compose, whose stopped containers keep their volumes.
    const service = state.services.get(pin.service);
    if (
      service &&
      isStopped(service) &&
      (isPerNode(service) || service.replicas > 0) &&
      pinsHolding(state, service.spec, pin.slot).includes(pin)
    )
      add(location.usedBy, pin.service);
  }
  for (const task of locations.size > 0 ? state.tasksByNode.of(nodeId).values() : []) {
    for (const mounted of holdsRoom(task) ? volumesOf(state, task.spec, baseOf(task)) : [])
      add(locations.get(nameOn(node, mounted))?.usedBy, task.spec.service);
  }
  return [...locations.values()].map((location) => withOwner(state, location));
}

/** Whether this is the volume in use, and not a copy that a move has set aside. */
export function isLive({ state }: VolumeLocation): boolean {
  return !['original', 'superseded', 'copy'].includes(state);
}

export function byNameAndNode(a: VolumeView, b: VolumeView): number {
  return a.name === b.name ? compareNames(a.node, b.node) : a.name < b.name ? -1 : 1;
}

/** Every named volume that a node has, and every volume, or also folder, that a slot is pinned to. */
export function allLocations(state: State, withFolders = false): VolumeLocation[] {
  const nodeIds = new Set([...state.nodes.keys(), ...state.pins.byNode.names()]);
  return [...nodeIds].flatMap((nodeId) => locationsOn(state, nodeId, withFolders)).sort(byNameAndNode);
}

const NOTES: Partial<Record<VolumeLocation['state'], string>> = {
  original: ' (the original of a move)',
  superseded: ' (a copy that was given up)',
  copy: ' (an unfinished copy)',
};

/**
 * The one location that the user means, or a refusal that lists the choices. `flag` is the option that names a node.
 */
export function chooseLocation(
  all: VolumeLocation[],
  name: string,
  node: string | undefined,
  flag: string,
): VolumeLocation {
  const named = all.filter((location) => location.name === name);
  if (named.length === 0) {
    const unprefixed = all.find((location) => location.name === `${location.stack}_${name}`);
    const hint = unprefixed
      ? `; did you mean ${unprefixed.name}?`
      : didYouMean(name, new Set(all.map((location) => location.name)));
    throw new Refusal(
      'not-found',
      name.startsWith('/') ? `no service is pinned to ${name}${hint}` : `there is no volume ${name}${hint}`,
    );
  }
  const where = named.slice(0, 10).map((location) => location.node + (NOTES[location.state] ?? ''));
  const list = where.join(', ') + (named.length > where.length ? ` and ${named.length - where.length} more` : '');
  const meant = named.filter((location) => node === undefined || location.node === node || location.nodeId === node);
  // A node that was removed and joined again under the same name is listed twice. The removed one comes first.
  const [first] = meant.toSorted((a, b) => Number(b.nodeState === 'removed') - Number(a.nodeState === 'removed'));
  if (!first) throw new Refusal('not-found', `${node} has no volume ${name}; it is on ${list}`);
  if (node === undefined && meant.length > 1)
    throw new Refusal('conflict', `${name} is on ${list}; say which with ${flag}`);
  return first;
}
