import type { Mount } from '../../../shared/model/mount.ts';
import type { Placement } from '../../../shared/model/placement.ts';
import {
  HOST_VOLUME_PREFIX,
  isAnonymous,
  isLocalVolume,
  isNeverData,
  isSystemPath,
  shortVolumeName,
} from '../../../shared/model/storage.ts';
import { expandTemplates } from '../../../shared/model/templates.ts';
import type { PathStorage } from '../../../shared/protocol/volumes.ts';
import { type Data, dataKey, type Pin } from '../state/pins.ts';
import { isPerNode } from '../state/queries.ts';
import type { Node, Service, Spec, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';

// Says which of a spec's mounts are data, and what the nodes' inventories show about each.

/** A mount that may be data: a volume, a host volume or a bound path. */
export interface Mounted extends Data {
  target: string;
  writes: boolean;
  /** `x-berth.sticky`, from the mount, else its volume, else its service. */
  sticky: boolean | undefined;
  /** The mount pins nothing: `sticky` is false, or it is an anonymous volume of one of several replicas. */
  isLifted: boolean;
  isExternal: boolean;
  /** The Compose file shows that the volume is on network storage. */
  isNetworked: boolean;
  /** Whether the service has one replica. Only `dataOf` sets it. */
  isSole?: boolean;
}

type VolumeMount = Extract<Mount, { type: 'volume' }>;

/** A name with one of these templates is different for each task, so it never holds a slot's data. */
const PER_TASK = /\{\{[^{}]*\.Task\.(ID|Name)/;

function backingOf({ driver = 'local', driverOptions = {} }: VolumeMount): PathStorage['backing'] {
  if (driver.startsWith('local-')) return 'disk';
  if (driver === 'local' && ['tmpfs', 'ramfs'].includes(driverOptions.type ?? '')) return 'memory';
  return isLocalVolume(driver, driverOptions) ? 'disk' : 'network';
}

export function stickyOf(
  { stickyMounts, looseVolumes, sticky }: Placement,
  target: string,
  volume = '',
): boolean | undefined {
  return stickyMounts?.[target] ?? (looseVolumes?.includes(volume) ? false : sticky);
}

/** The mount as data, in a list of one. The list is empty if the mount can't be data on any node, as with a tmpfs. */
export function mountedOf({ placement }: Pick<Spec, 'placement'>, mount: Mount): Mounted[] {
  if (mount.type === 'tmpfs') return [];
  const name = mount.type === 'csi' ? mount.volumeId : mount.source;
  const backing = mount.type === 'volume' ? backingOf(mount) : mount.type === 'csi' ? 'network' : 'disk';
  if (!name || backing === 'memory' || PER_TASK.test(name)) return [];
  const kind = mount.type === 'bind' ? 'path' : mount.type === 'host-volume' ? mount.type : 'volume';
  if (kind === 'path' && isNeverData(name)) return [];
  const { target } = mount;
  const sticky = stickyOf(placement, target, name);
  const isExternal = mount.type === 'volume' && mount.external === true;
  const isNetworked = backing === 'network';
  return [{ kind, name, target, writes: !mount.readOnly, sticky, isLifted: sticky === false, isExternal, isNetworked }];
}

const declared = new WeakMap<Spec, Mounted[]>();

/** A spec's named volumes, host volumes and binds, each once. Without `slot`, templates stay in the names. */
export function mountsOf(spec: Spec, slot?: string): Mounted[] {
  let all = declared.get(spec);
  if (!all) {
    const listed = (spec.container.mounts ?? []).flatMap((mount) => mountedOf(spec, mount));
    const writersLast = listed.sort((a, b) => Number(a.writes) - Number(b.writes));
    all = [...new Map(writersLast.map((each) => [dataKey(each), each])).values()];
    declared.set(spec, all);
  }
  if (slot === undefined || !all.some(({ name }) => name.includes('{{'))) return all;
  return all.map((each) => inSlot(each, spec, slot));
}

/**
 * Whether a service runs one container at a time. A removed service counts too, so that its last replica's data is
 * kept.
 */
export function isSoleReplica(service: Service | undefined): boolean {
  return !service || (!isPerNode(service) && service.replicas <= 1 && service.schedule?.overlap !== 'allow');
}

/** The pins on a service's anonymous volumes, except where the spec now mounts something else at the same target. */
export function anonymousPinsOf(state: State, spec: Spec, slot?: string): Pin[] {
  const pins = state.pins.anonymousByService.of(spec.service);
  if (pins.size === 0) return [];
  const isCovered = ({ target }: Pin): boolean =>
    spec.container.mounts?.some((mount) => mount.target === target && (mount.type !== 'volume' || mount.source)) ===
    true;
  return [...pins.values()].filter((pin) => (slot ?? pin.slot) === pin.slot && !isCovered(pin));
}

/** A system path such as /run/docker.sock is data only if it is pinned, or some node has a real file system there. */
function mayBeData(state: State, mounted: Mounted): boolean {
  if (mounted.kind !== 'path' || !isSystemPath(mounted.name)) return true;
  return state.pins.byData.of(dataKey(mounted)).size > 0 || nodesBacking(state, mounted).length > 0;
}

/**
 * All of a slot's data: the mounts that the Compose file names, and the anonymous volumes that the slot has written to.
 */
export function dataOf(state: State, spec: Spec, slot?: string): Mounted[] {
  const [named, pins] = [mountsOf(spec, slot), anonymousPinsOf(state, spec, slot)];
  if (named.length + pins.length === 0) return named;
  const isSole = isSoleReplica(state.services.get(spec.service));
  const anonymous = pins.map(({ kind, name, target = '' }): Mounted => {
    const sticky = stickyOf(spec.placement, target);
    return {
      kind,
      name,
      target,
      writes: true,
      sticky,
      isLifted: !(sticky ?? isSole),
      isExternal: false,
      isNetworked: false,
    };
  });
  return [...named.filter((each) => mayBeData(state, each)), ...anonymous].map((each) => ({ ...each, isSole }));
}

/** Whether the mount's name has a `.Task` template, so that each slot has its own volume or path. */
export function isPerSlot(spec: Spec, { target }: Mounted): boolean {
  return mountsOf(spec).some((own) => own.target === target && /\{\{[^{}]*\.Task\./.test(own.name));
}

/** Expands the service and slot templates in a mount's name. */
export function inSlot(mounted: Mounted, { service }: Spec, slot: string): Mounted {
  const context = { Service: { ID: service, Name: service }, Task: { Slot: slot } };
  return { ...mounted, name: expandTemplates(mounted.name, context) };
}

/** Expands the node templates in the name of a volume or path. */
export function nameOn(node: Node | undefined, { name }: Data): string {
  return node && name.includes('{{') ? expandTemplates(name, { Node: { ID: node.id, Hostname: node.hostname } }) : name;
}

/** The one name by which moves, marks and agents know data: a volume's name, a path, or `host-volume:NAME`. */
export function dataNameOf(node: Node | undefined, data: Data): string {
  return `${data.kind === 'host-volume' ? HOST_VOLUME_PREFIX : ''}${nameOn(node, data)}`;
}

/** The name of a pin's data, on the pin's own node. */
export function pinnedDataName(state: State, pin: Pin): string {
  return dataNameOf(state.nodes.get(pin.nodeId), pin);
}

/** Whether the node's copy of the data is an original, a superseded copy or an unfinished one. */
export function isSetAside(state: State, node: Node, data: Data): boolean {
  return state.volumes.setAsideByNode.of(node.id).has(dataNameOf(node, data));
}

export function dataNamed(name: string): Data {
  if (name.startsWith(HOST_VOLUME_PREFIX)) return { kind: 'host-volume', name: name.slice(HOST_VOLUME_PREFIX.length) };
  return { kind: name.startsWith('/') ? 'path' : 'volume', name };
}

/**
 * A placeholder name for an anonymous volume. An agent before 0.7.0 reports the target of such a volume, but not its
 * name. No real volume can have this name.
 */
export function unnamedVolume(service: string, target: string): string {
  return `${service}:${target}`;
}

/** As a pin's target, it stands for whatever anonymous volumes the slot may have on a node that has not been heard. */
export const ANY_TARGET = '/any-volume';

export function isAnyVolume({ kind, name }: Data): boolean {
  return kind === 'volume' && name.endsWith(`:${ANY_TARGET}`);
}

export function isUnnamed({ kind, name }: Data): boolean {
  return kind === 'volume' && name.includes(':/');
}

export function storageOn(state: State, nodeId: string | undefined, { kind, name }: Data): PathStorage | undefined {
  return kind === 'path' ? state.volumes.inventories.get(nodeId)?.storage?.[name] : undefined;
}

/** Whether the node had the volume or path when it last reported. A single file counts as `there`. */
export function presenceOn(state: State, node: Node, data: Data): 'there' | 'missing' | 'unknown' {
  const inventory = state.volumes.inventories.get(node.id);
  if (!inventory || data.kind === 'host-volume' || isUnnamed(data)) return 'unknown';
  const name = nameOn(node, data);
  if (data.kind === 'volume') {
    return inventory.volumes.includes(name) || inventory.networked?.some((each) => each.name === name)
      ? 'there'
      : 'missing';
  }
  if (!Object.hasOwn(inventory.paths, name)) return 'unknown';
  return inventory.paths[name] === 'missing' ? 'missing' : 'there';
}

/**
 * Whether the node's volume or path has something in it, or is a share. A volume that the agent can't look into counts.
 */
export function holdsData(state: State, node: Node, data: Data): boolean {
  if (presenceOn(state, node, data) !== 'there') return false;
  const [inventory, name] = [state.volumes.inventories.get(node.id), nameOn(node, data)];
  if (data.kind === 'volume') return !inventory?.emptyVolumes?.includes(name);
  const { backing, isFile } = storageOn(state, node.id, data) ?? { backing: isSystemPath(name) ? 'system' : 'disk' };
  if (backing === 'system') return false;
  return (
    backing === 'network' ||
    isFile === true ||
    (inventory?.paths[name] === 'directory' && !inventory.emptyPaths?.includes(name))
  );
}

export function isKnownEmpty(state: State, nodeId: string | undefined, data: Data): boolean {
  const node = state.nodes.get(nodeId);
  return node !== undefined && presenceOn(state, node, data) === 'there' && !holdsData(state, node, data);
}

const indexes = new WeakMap<State, { version: number; nodes: Map<string, Node[]> }>();

/** The nodes that pass `test`, cached under `key` until a node or an inventory changes. */
function nodesWhere(state: State, key: string, test: (node: Node) => boolean): Node[] {
  const version = state.nodeIndex.version + state.volumes.inventoryVersion;
  let index = indexes.get(state);
  if (index?.version !== version) {
    index = { version, nodes: new Map() };
    indexes.set(state, index);
  }
  const nodes = index.nodes.get(key) ?? [...state.nodes.values()].filter(test);
  index.nodes.set(key, nodes);
  return nodes;
}

/** The nodes that are known to have the volume or path, empty or not. */
export function nodesWith(state: State, data: Data): Node[] {
  return nodesWhere(state, dataKey(data), (node) => presenceOn(state, node, data) === 'there');
}

export function hasFilesAnywhere(state: State, data: Data): boolean {
  return nodesWith(state, data).some((node) => holdsData(state, node, data));
}

/** The nodes on which a path is on a real file system, whether or not that is mounted now. */
function nodesBacking(state: State, data: Data): Node[] {
  return nodesWhere(
    state,
    `real ${dataKey(data)}`,
    ({ id }) => (storageOn(state, id, data)?.backing ?? 'system') !== 'system',
  );
}

/** The only node with data in a volume, if Compose created the volume there. */
export function composeHomeOf(state: State, data: Data): Node | undefined {
  const [node, other] =
    data.kind === 'volume' ? nodesWith(state, data).filter((each) => holdsData(state, each, data)) : [];
  const madeBy = state.volumes.inventories.get(node?.id)?.madeBy?.find(({ name }) => name === data.name);
  return !other && madeBy?.isFromCompose ? node : undefined;
}

export function nodesWithUnmounted(state: State, data: Data): Node[] {
  return nodesBacking(state, data).filter(({ id }) => storageOn(state, id, data)?.isUnmounted);
}

/**
 * Whether the mount is network storage on a node. For a path or an external volume, only the node's inventory can say.
 */
export function isNetworkedOn(state: State, nodeId: string | undefined, mounted: Mounted): boolean {
  if (mounted.kind === 'path') return storageOn(state, nodeId, mounted)?.backing === 'network';
  if (!mounted.isExternal) return mounted.isNetworked;
  const networked = state.volumes.inventories.get(nodeId)?.networked;
  return networked?.some(({ name, driver }) => name === mounted.name && !driver.startsWith('local-')) === true;
}

/**
 * Whether other nodes reach the same files, as on network storage or in a folder with `sticky: false`. Without
 * `nodeId`: whether that holds on any node.
 */
export function isSharedOn(state: State, nodeId: string | undefined, mounted: Mounted): boolean {
  const nodeIds = nodeId === undefined ? nodesWith(state, mounted).map(({ id }) => id) : [nodeId];
  if (mounted.isNetworked || nodeIds.some((id) => isNetworkedOn(state, id, mounted))) return true;
  return mounted.kind !== 'volume' && mounted.isLifted && isLocalOn(state, nodeIds[0], mounted);
}

/** Whether the mount is data that lives on this node. A single file counts only for a service with one replica. */
export function isLocalOn(state: State, nodeId: string | undefined, mounted: Mounted): boolean {
  if (isNetworkedOn(state, nodeId, mounted)) return mounted.kind === 'path' && mounted.sticky === true;
  if (mounted.kind !== 'path') return true;
  const storage = storageOn(state, nodeId, mounted);
  if (storage?.backing === 'system' || (!storage && isSystemPath(mounted.name))) return false;
  if (storage?.isFile) return mounted.isSole === true;
  return state.volumes.inventories.get(nodeId)?.paths[mounted.name] !== 'other';
}

/** Whether running on this node would pin the slot to it through this mount. */
export function pinsOn(state: State, nodeId: string | undefined, mounted: Mounted): boolean {
  return mounted.writes && !mounted.isLifted && isLocalOn(state, nodeId, mounted);
}

/**
 * The targets of a task's writable anonymous volumes: those in the spec, and those of the image that the agent
 * reported.
 */
export function anonymousTargetsOf({ spec, status }: Task): string[] {
  const listed = (spec.container.mounts ?? []).filter(
    (mount) => mount.type === 'volume' && !mount.source && !mount.readOnly,
  );
  return [...new Set([...listed.map(({ target }) => target), ...(status.anonymous ?? [])])];
}

export function isAnonymousData(data: Data): boolean {
  return isUnnamed(data) || (data.kind === 'volume' && isAnonymous(data.name));
}

export function describe(data: Data): string {
  const { kind, name } = data;
  if (isAnyVolume(data)) return 'any data that it wrote since the backup';
  if (isAnonymousData(data)) return `the anonymous volume ${shortVolumeName(name)}`;
  return kind === 'path' ? name : `the ${kind.replace('-', ' ')} ${name}`;
}
