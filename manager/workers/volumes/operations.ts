// `berth volume ls`, `create` and `rm`.

import type { VolumeChange, VolumeRequest } from '../../../shared/api/volumes.ts';
import { isAnonymous, isLocalVolume, isVolumeName } from '../../../shared/model/storage.ts';
import { isAtLeast, SINCE } from '../../../shared/protocol/gates.ts';
import { CREATE_VOLUME, LIST_ANONYMOUS, REMOVE_VOLUME } from '../../../shared/protocol/volumes.ts';
import { messageOf, Refusal } from '../../../shared/util/errors.ts';
import { supersede } from '../../core/commands/volumes/moves.ts';
import { findNode } from '../../core/state/find.ts';
import { holdsRoom, isAnswering } from '../../core/state/queries.ts';
import type { Node } from '../../core/state/records.ts';
import type { State } from '../../core/state/state.ts';
import { setAsideKey } from '../../core/state/volumes.ts';
import { updateInventory } from '../../core/storage/inventory.ts';
import {
  allLocations,
  byNameAndNode,
  chooseLocation,
  isLive,
  locationOn,
  type VolumeLocation,
} from '../../core/storage/locations.ts';
import { unpinCommand, wayBackTo } from '../../core/storage/messages.ts';
import { dataNamed } from '../../core/storage/mounts.ts';
import { unpin, usersOf } from '../../core/storage/repinning.ts';
import { callNode } from '../../dispatcher/call-node.ts';
import type { InventoryWorker } from '../inventory.ts';
import type { WorkerContext } from '../run.ts';

const LIST_TIMEOUT_MS = 10_000;
/** Shorter than the time for which a client waits, so that the client gets the real cause. */
const CHANGE_TIMEOUT_MS = 40_000;

type Parts = Pick<WorkerContext, 'loop' | 'dispatcher'> & { inventory: InventoryWorker };

function usableNodes(state: State): Node[] {
  return [...state.nodes.values()].filter(
    ({ id, agentVersion }) => isAnswering(state, id) && isAtLeast(agentVersion, SINCE.volumes),
  );
}

/** Asks the nodes for their anonymous volumes. The inventory has only those that a slot is pinned to. */
async function anonymousPlaces(parts: Parts, nodes: Node[]): Promise<VolumeLocation[]> {
  const ask = async (node: Node): Promise<VolumeLocation[]> => {
    const signal = AbortSignal.timeout(LIST_TIMEOUT_MS);
    const found = await callNode(parts, node, { call: LIST_ANONYMOUS, params: {}, signal }).catch(() => []);
    return parts.loop.read((state) =>
      found.map(({ volume, stack, service, target }) => ({
        ...locationOn(state, node.id, volume),
        stack,
        usedBy: [...new Set(usersOf(state, volume, node.id).map(({ spec }) => spec.service))],
        anonymous: { service, target },
      })),
    );
  };
  return (await Promise.all(nodes.map(ask))).flat();
}

export async function listVolumes(parts: Parts, withAnonymous: boolean): Promise<VolumeLocation[]> {
  await parts.inventory.survey([]);
  const anonymous = withAnonymous ? await anonymousPlaces(parts, await parts.loop.read(usableNodes)) : [];
  const locations = await parts.loop.read((state) => allLocations(state));
  const keyOf = ({ nodeId, name }: VolumeLocation): string => `${nodeId} ${name}`;
  const [listed, owned] = [new Set(locations.map(keyOf)), new Map(anonymous.map((each) => [keyOf(each), each]))];
  // With no pin, as in a new cluster, only its node knows whose a volume is.
  const withOwner = (location: VolumeLocation): VolumeLocation => {
    const found = location.anonymous || location.state !== 'present' ? undefined : owned.get(keyOf(location));
    return found ? { ...location, stack: found.stack, anonymous: found.anonymous } : location;
  };
  return [...locations.map(withOwner), ...anonymous.filter((each) => !listed.has(keyOf(each))).sort(byNameAndNode)];
}

/**
 * A local volume is made on one node, since two of one name would be two sets of data. A network volume is made on all.
 */
function nodesToCreateOn(state: State, { name, node, driver, options }: VolumeRequest): Node[] {
  const locations = allLocations(state).filter((location) => location.name === name && location.state !== 'missing');
  const isLocal = isLocalVolume(driver, options);
  const load = ({ id, availability }: Node): number =>
    (availability === 'active' ? 0 : 1e9) + state.tasksByNode.of(id).size;
  const usable = usableNodes(state).sort((a, b) => load(a) - load(b) || (a.name < b.name ? -1 : 1));
  const wanted = node !== undefined ? [findNode(state, node)] : isLocal ? usable.slice(0, 1) : usable;
  if (wanted.length === 0) throw new Refusal('conflict', `no node with agent ${SINCE.volumes} or later is connected`);
  const holders = new Set(locations.map(({ nodeId }) => nodeId));
  const lacking = wanted.filter(({ id }) => !holders.has(id));
  const clash = node === undefined ? locations.find((location) => isLocal || location.local) : undefined;
  const holder = clash?.node ?? (lacking.length === 0 ? wanted[0]?.name : undefined);
  if (holder !== undefined) throw new Refusal('conflict', `${holder} has a volume named ${name} already`);
  return lacking;
}

export async function createVolume(parts: Parts, request: VolumeRequest, actor: string): Promise<VolumeChange> {
  const { name, driver = 'local', options, labels } = request;
  if (isAnonymous(name)) throw new Refusal('conflict', "64 hexadecimal digits are an anonymous volume's name");
  await parts.inventory.survey([]);
  const nodes = await parts.loop.read((state) => nodesToCreateOn(state, request));
  const create = async (node: Node): Promise<string> => {
    const params = { volume: name, driver, options, labels };
    await callNode(parts, node, { call: CREATE_VOLUME, params, signal: AbortSignal.timeout(CHANGE_TIMEOUT_MS) });
    await parts.loop.submit((tx) => {
      updateInventory(tx, node.id, name, { name, driver, isLocal: isLocalVolume(driver, options) });
      tx.emit({
        type: 'volume.created',
        message: `the volume ${name} was created on ${node.name}`,
        node: node.name,
        actor,
      });
    });
    return node.name;
  };
  const results = await Promise.allSettled(nodes.map(create));
  const failures = results.flatMap((result) => (result.status === 'rejected' ? [result.reason] : []));
  if (failures.length === results.length) throw failures[0];
  const done = results.flatMap((result) => (result.status === 'fulfilled' ? [result.value] : []));
  return { name, nodes: done.sort(), warnings: failures.map(messageOf) };
}

interface Removal {
  state: State;
  location: VolumeLocation;
  /** `--forget`: the volume is given up without asking its node. */
  forget: boolean;
}

/** Reasons to refuse a removal, in the order in which they are checked. Each returns its message if it applies. */
const REMOVAL_CHECKS: ((removal: Removal) => string | false | undefined)[] = [
  function isBeingMoved({ state, location: { name, nodeId } }) {
    const move = state.volumes.tables.volumeMove.get(name);
    const isInMove = move && [move.fromNodeId, move.toNodeId].includes(nodeId);
    return isInMove && `${name} is being moved; "berth volume move ${name} --cancel" stops that`;
  },
  function forgetsOnConnectedNode({ location: { name, node, nodeState }, forget }) {
    if (!forget || nodeState !== 'connected') return false;
    return `${node} is connected, so ${name} can be removed there; leave --forget out`;
  },
  function nodeIsAway({ state, location, forget }) {
    const { name, node, nodeState } = location;
    if (forget || nodeState === 'connected') return false;
    const back = isLive(location) && wayBackTo(state, name);
    const wayOut = `if it is gone for good, "berth volume rm ${name} --node ${node} --forget" lets the volume's users start elsewhere, empty`;
    return `${node} ${nodeState === 'removed' ? 'was removed' : 'is not answering'}; ${back ? `${back}; or, ` : ''}${wayOut}`;
  },
  function mayBeLastCopy({ state, location, forget }) {
    const { name } = location;
    if (forget || location.state !== 'original') return false;
    const live = allLocations(state).filter((each) => each.name === name && isLive(each));
    const isReachable = live.some((each) => each.nodeState === 'connected' && each.state !== 'missing');
    if (!live[0] || isReachable) return false;
    const back = wayBackTo(state, name);
    return `this may be the last copy of ${name}, since that on ${live[0].node} is out of reach${back ? `; ${back}` : ''}`;
  },
  function isAwaited({ location: { name, node, pinned, state }, forget }) {
    if (forget || state !== 'original' || pinned.length === 0) return false;
    const ways = `"berth why ${pinned[0]}" says how to choose a copy, and ${unpinCommand(dataNamed(name), node)} gives this one up`;
    return `this may be the newest copy of ${name}, and ${pinned[0]} waits for it; ${ways}`;
  },
  function holdsStandbyCopy({ location: { name, usedBy, state } }) {
    return (
      state === 'standby' &&
      `${name} holds the copies for the standby of ${usedBy[0]}; it goes when you deploy without x-berth.standby`
    );
  },
  function isInUse({ state, location: { name, node, usedBy, state: found }, forget }) {
    const stopped = usedBy.find((user) => state.services.get(user)?.stoppedAtMs !== undefined);
    if (forget || usedBy.length === 0 || (stopped && found === 'missing')) return false;
    const wayOut = stopped
      ? `; ${stopped} is stopped, and keeps its data until you remove its stack or run "berth scale ${stopped}=0"`
      : '';
    return `${name} on ${node} is in use by ${usedBy.join(', ')}${wayOut}`;
  },
];

function checkRemoval(removal: Removal): void {
  for (const check of REMOVAL_CHECKS) {
    const message = check(removal);
    if (message) throw new Refusal('conflict', message);
  }
}

/** `volume ls` shows only the start of an anonymous volume's name, so that is accepted too. */
function expandPrefix(locations: VolumeLocation[], given: string): string {
  if (given.length < 12 || locations.some(({ name }) => name === given)) return given;
  const matches = new Set(
    locations.map(({ name }) => name).filter((name) => isAnonymous(name) && name.startsWith(given)),
  );
  return (matches.size === 1 && [...matches][0]) || given;
}

export async function removeVolume(
  parts: Parts,
  request: { name: string; node?: string | undefined; forget?: boolean | undefined },
  actor: string,
): Promise<VolumeChange> {
  const { forget = false } = request;
  if (!isVolumeName(request.name))
    throw new Refusal(
      'conflict',
      `${request.name} is a folder, and Berth deletes none; delete it yourself, on its node`,
    );
  const locations = await listVolumes(parts, /^[0-9a-f]{12,64}$/.test(request.name));
  const location = chooseLocation(locations, expandPrefix(locations, request.name), request.node, '--node');
  const { name, nodeId } = location;
  const { node, liveTaskIds } = await parts.loop.read((state) => {
    checkRemoval({ state, location, forget });
    const tasks = [...state.tasksByNode.of(nodeId).values()].filter(holdsRoom);
    return { node: state.nodes.get(nodeId), liveTaskIds: tasks.map(({ id }) => id) };
  });
  if (node && !forget) {
    const signal = AbortSignal.timeout(CHANGE_TIMEOUT_MS);
    await callNode(parts, node, { call: REMOVE_VOLUME, params: { volume: name, liveTaskIds }, signal });
  }
  const warnings = await parts.loop.submit((tx) => {
    const { setAside, volumeMove } = tx.state.volumes.tables;
    // With --forget the node may yet come back, and a copy that is set aside there must not then pass for the live one.
    if (!forget && volumeMove.get(name)?.toNodeId !== nodeId) setAside.delete(setAsideKey({ nodeId, volume: name }));
    updateInventory(tx, nodeId, name, undefined);
    unpin(tx, name, nodeId);
    const message = `the volume ${name} on ${location.node} was ${forget ? 'given up' : 'removed'}`;
    tx.emit({ type: forget ? 'volume.forgotten' : 'volume.removed', message, node: location.node, actor });
    const back = isLive(location) ? wayBackTo(tx.state, name, nodeId) : undefined;
    if (back && forget) supersede(tx, nodeId, name);
    return back ? [`its users start on an empty ${name}; ${back}`] : [];
  });
  return { name, nodes: [location.node], warnings };
}
