import type { Mount } from '../../../shared/model/mount.ts';
import type { Placement } from '../../../shared/model/placement.ts';
import {
  isAnonymous,
  isHostPath,
  isLocalVolume,
  isSystemPath,
  shortVolumeName,
} from '../../../shared/model/storage.ts';
import { expandTemplates } from '../../../shared/model/templates.ts';
import type { PathStorage } from '../../../shared/protocol/volumes.ts';
import { type Data, dataKey, type Pin } from '../state/pins.ts';
import { isPerNode } from '../state/queries.ts';
import type { Node, Service, Spec, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';

// Which of a spec's mounts are data, and what the nodes have said of each.

export interface Mounted extends Data {
  target: string;
  writes: boolean;
  /** `x-berth.sticky`, from the mount, else its volume, else its service. */
  sticky: boolean | undefined;
  /** It holds its slot on no node: `sticky` is false, or it is an anonymous volume of one of several replicas. */
  isLifted: boolean;
  isExternal: boolean;
  /** A volume that the file says is on the network. */
  isNetworked: boolean;
  /** Its service has one replica. Left out: not known. */
  isSole?: boolean;
}

type VolumeMount = Extract<Mount, { type: 'volume' }>;

/** A name with one of these is new for each task. */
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

/** Nothing for a mount that can't be data on any node. */
export function mountedOf({ placement }: Pick<Spec, 'placement'>, mount: Mount): Mounted[] {
  if (mount.type === 'tmpfs') return [];
  const name = mount.type === 'csi' ? mount.volumeId : mount.source;
  const backing = mount.type === 'volume' ? backingOf(mount) : mount.type === 'csi' ? 'network' : 'disk';
  if (!name || backing === 'memory' || PER_TASK.test(name)) return [];
  const kind = mount.type === 'bind' ? 'path' : mount.type === 'host-volume' ? mount.type : 'volume';
  if (kind === 'path' && isHostPath(name)) return [];
  const { target } = mount;
  const sticky = stickyOf(placement, target, name);
  const isExternal = mount.type === 'volume' && mount.external === true;
  const isNetworked = backing === 'network';
  return [{ kind, name, target, writes: !mount.readOnly, sticky, isLifted: sticky === false, isExternal, isNetworked }];
}

const declared = new WeakMap<Spec, Mounted[]>();

/** Its named volumes, host volumes and binds, each once. With no slot, templates are left in the names. */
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

/** It runs one container at a time. A service that was removed keeps what its last replica had. */
export function isSoleReplica(service: Service | undefined): boolean {
  return !service || (!isPerNode(service) && service.replicas <= 1 && service.schedule?.overlap !== 'allow');
}

/** The pins to a service's anonymous volumes, but for those at whose target the spec now mounts something else. */
export function anonymousPinsOf(state: State, spec: Spec, slot?: string): Pin[] {
  const pins = state.pins.anonymousByService.of(spec.service);
  if (pins.size === 0) return [];
  const isCovered = ({ target }: Pin): boolean =>
    spec.container.mounts?.some((mount) => mount.target === target && (mount.type !== 'volume' || mount.source)) ===
    true;
  return [...pins.values()].filter((pin) => (slot ?? pin.slot) === pin.slot && !isCovered(pin));
}

/** A path such as /run/docker.sock is data only if some node has found a real file system there. */
function mayBeData(state: State, mounted: Mounted): boolean {
  if (mounted.kind !== 'path' || !isSystemPath(mounted.name)) return true;
  return state.pins.byData.of(dataKey(mounted)).size > 0 || holdersOf(state, mounted).length > 0;
}

/** All that a slot mounts and that may be data: what the file names, and the anonymous volumes that it has written to. */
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

/** Whether a slot's mount got its name from a template, so that each slot has its own. */
export function isPerSlot(spec: Spec, { target }: Mounted): boolean {
  return mountsOf(spec).some((own) => own.target === target && /\{\{[^{}]*\.Task\./.test(own.name));
}

export function inSlot(mounted: Mounted, { service }: Spec, slot: string): Mounted {
  const context = { Service: { ID: service, Name: service }, Task: { Slot: slot } };
  return { ...mounted, name: expandTemplates(mounted.name, context) };
}

export function nameOn(node: Node | undefined, { name }: Data): string {
  return node && name.includes('{{') ? expandTemplates(name, { Node: { ID: node.id, Hostname: node.hostname } }) : name;
}

/** An agent before 0.7.0 says where a container has an anonymous volume, and not which. No volume can have this name. */
export function unnamedVolume(service: string, target: string): string {
  return `${service}:${target}`;
}

export function isUnnamed({ kind, name }: Data): boolean {
  return kind === 'volume' && name.includes(':/');
}

export function storageOn(state: State, nodeId: string | undefined, { kind, name }: Data): PathStorage | undefined {
  return kind === 'path' ? state.volumes.tables.stock.get(nodeId)?.storage?.[name] : undefined;
}

/** What the node last said of it. A single file counts as being there. */
export function presenceOn(state: State, node: Node, data: Data): 'there' | 'missing' | 'unknown' {
  const stock = state.volumes.tables.stock.get(node.id);
  if (!stock || data.kind === 'host-volume' || isUnnamed(data)) return 'unknown';
  const name = nameOn(node, data);
  if (data.kind === 'volume') {
    return stock.volumes.includes(name) || stock.networked?.some((each) => each.name === name) ? 'there' : 'missing';
  }
  if (!Object.hasOwn(stock.paths, name)) return 'unknown';
  return stock.paths[name] === 'missing' ? 'missing' : 'there';
}

/** Whether the node has something in it, or has it as a share. What its agent can't see into may be data. */
export function holdsData(state: State, node: Node, data: Data): boolean {
  if (presenceOn(state, node, data) !== 'there') return false;
  const [stock, name] = [state.volumes.tables.stock.get(node.id), nameOn(node, data)];
  if (data.kind === 'volume') return !stock?.emptyVolumes?.includes(name);
  const { backing, isFile } = storageOn(state, node.id, data) ?? { backing: isSystemPath(name) ? 'system' : 'disk' };
  if (backing === 'system') return false;
  return (
    backing === 'network' ||
    isFile === true ||
    (stock?.paths[name] === 'directory' && !stock.emptyPaths?.includes(name))
  );
}

const indexes = new WeakMap<State, { version: number; nodes: Map<string, Node[]> }>();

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

/** The nodes that are known to have it, empty or not. */
export function nodesWith(state: State, data: Data): Node[] {
  return nodesWhere(state, dataKey(data), (node) => presenceOn(state, node, data) === 'there');
}

/** The nodes on which a path is on a real file system, whether that is mounted just now or not. */
function holdersOf(state: State, data: Data): Node[] {
  return nodesWhere(
    state,
    `real ${dataKey(data)}`,
    ({ id }) => (storageOn(state, id, data)?.backing ?? 'system') !== 'system',
  );
}

/** The one node that has a volume with data which Compose made. The service's replicas shared it there, and go on doing so. */
export function composeHomeOf(state: State, data: Data): Node | undefined {
  const [node, other] =
    data.kind === 'volume' ? nodesWith(state, data).filter((each) => holdsData(state, each, data)) : [];
  const madeBy = state.volumes.tables.stock.get(node?.id)?.madeBy?.find(({ name }) => name === data.name);
  return !other && madeBy?.isFromCompose ? node : undefined;
}

export function nodesWithUnmounted(state: State, data: Data): Node[] {
  return holdersOf(state, data).filter(({ id }) => storageOn(state, id, data)?.isUnmounted);
}

/** The file doesn't say what backs a path or an external volume, but a node that has it does. */
export function isNetworkedOn(state: State, nodeId: string | undefined, mounted: Mounted): boolean {
  if (mounted.kind === 'path') return storageOn(state, nodeId, mounted)?.backing === 'network';
  if (!mounted.isExternal) return mounted.isNetworked;
  const networked = state.volumes.tables.stock.get(nodeId)?.networked;
  return networked?.some(({ name, driver }) => name === mounted.name && !driver.startsWith('local-')) === true;
}

/** Whether other nodes reach the same files. `sticky: false` says so of a folder. With no node: whether any does. */
export function isSharedOn(state: State, nodeId: string | undefined, mounted: Mounted): boolean {
  const nodeIds = nodeId === undefined ? nodesWith(state, mounted).map(({ id }) => id) : [nodeId];
  if (mounted.isNetworked || nodeIds.some((id) => isNetworkedOn(state, id, mounted))) return true;
  return mounted.kind !== 'volume' && mounted.isLifted && isLocalOn(state, nodeIds[0], mounted);
}

/** Whether it is data that lives on this node. A single file is that only for a service of one replica. */
export function isLocalOn(state: State, nodeId: string | undefined, mounted: Mounted): boolean {
  if (isNetworkedOn(state, nodeId, mounted)) return mounted.kind === 'path' && mounted.sticky === true;
  if (mounted.kind !== 'path') return true;
  const storage = storageOn(state, nodeId, mounted);
  if (storage?.backing === 'system' || (!storage && isSystemPath(mounted.name))) return false;
  if (storage?.isFile) return mounted.isSole === true;
  return state.volumes.tables.stock.get(nodeId)?.paths[mounted.name] !== 'other';
}

export function pinsOn(state: State, nodeId: string | undefined, mounted: Mounted): boolean {
  return mounted.writes && !mounted.isLifted && isLocalOn(state, nodeId, mounted);
}

/** Where a task can write to an anonymous volume. Its agent also knows those of the image. */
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
  if (isAnonymousData(data)) return `the anonymous volume ${shortVolumeName(name)}`;
  return kind === 'path' ? name : `the ${kind.replace('-', ' ')} ${name}`;
}
