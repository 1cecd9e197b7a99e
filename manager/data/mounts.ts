import type { Mount } from '../../shared/model/mount.ts';
import { expandTemplates } from '../../shared/templates.ts';
import { isAnonymous, isSystemPath } from '../../shared/volumes.ts';
import { type Data, dataKey } from '../state/pins.ts';
import type { Node, Spec, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';

// What a spec's mounts mean for where its tasks may run.

export interface Mounted extends Data {
  writes: boolean;
  /** `sticky: false`, on the service or on the volume. */
  isLifted: boolean;
  isExternal: boolean;
  /** Its data is not on the node. */
  isNetworked: boolean;
}

type VolumeMount = Extract<Mount, { type: 'volume' }>;

const NETWORK_FILESYSTEM = /^(nfs\d?|cifs|smb\w*|ceph|glusterfs|lustre|davfs|9p|fuse\..+)$/;
/** A name with one of these is new for each task, as an anonymous volume's is. */
const PER_TASK = /\{\{[^{}]*\.Task\.(ID|Name)/;

function backingOf({ driver = 'local', driverOptions: { type = '', o = '' } = {} }: VolumeMount): string {
  if (driver !== 'local') return driver.startsWith('local-') ? 'disk' : 'network';
  if (type === 'tmpfs' || type === 'ramfs') return 'memory';
  return NETWORK_FILESYSTEM.test(type) || /(^|,)addr=/.test(o) ? 'network' : 'disk';
}

export function mountedOf({ placement }: Pick<Spec, 'placement'>, mount: Mount): Mounted[] {
  if (mount.type === 'tmpfs') return [];
  const name = mount.type === 'csi' ? mount.volumeId : mount.source;
  const backing = mount.type === 'volume' ? backingOf(mount) : mount.type === 'csi' ? 'network' : 'disk';
  if (!name || backing === 'memory' || PER_TASK.test(name)) return [];
  const kind = mount.type === 'bind' ? 'path' : mount.type === 'host-volume' ? mount.type : 'volume';
  if (kind === 'path' && isSystemPath(name)) return [];
  return [
    {
      kind,
      name,
      writes: !mount.readOnly,
      isLifted: placement.sticky === false || (kind !== 'path' && placement.looseVolumes?.includes(name) === true),
      isExternal: mount.type === 'volume' && mount.external === true,
      isNetworked: backing === 'network',
    },
  ];
}

const known = new WeakMap<Spec, Mounted[]>();

/** Its named volumes, host volumes and binds, each once. With no slot, templates are left in the names. */
export function mountsOf(spec: Spec, slot?: string): Mounted[] {
  let all = known.get(spec);
  if (!all) {
    const listed = (spec.container.mounts ?? []).flatMap((mount) => mountedOf(spec, mount));
    const writersLast = listed.sort((a, b) => Number(a.writes) - Number(b.writes));
    all = [...new Map(writersLast.map((each) => [dataKey(each), each])).values()];
    known.set(spec, all);
  }
  if (slot === undefined || !all.some(({ name }) => name.includes('{{'))) return all;
  return all.map((each) => inSlot(each, spec, slot));
}

/** Whether a slot's mount got its name from a template, so that each slot has its own. */
export function isPerSlot(spec: Spec, { name }: Mounted): boolean {
  return !mountsOf(spec).some((own) => own.name === name);
}

export function inSlot(mounted: Mounted, { service }: Spec, slot: string): Mounted {
  const context = { Service: { ID: service, Name: service }, Task: { Slot: slot } };
  return { ...mounted, name: expandTemplates(mounted.name, context) };
}

export function nameOn(node: Node | undefined, { name }: Data): string {
  return node && name.includes('{{') ? expandTemplates(name, { Node: { ID: node.id, Hostname: node.hostname } }) : name;
}

/** What the node last said of it. A single file counts as being there. */
export function presenceOn(state: State, node: Node, data: Data): 'there' | 'missing' | 'unknown' {
  const stock = state.volumes.tables.stock.get(node.id);
  if (!stock || data.kind === 'host-volume' || isAnonymous(data.name)) return 'unknown';
  const name = nameOn(node, data);
  if (data.kind === 'volume') {
    return stock.volumes.includes(name) || stock.networked?.some((each) => each.name === name) ? 'there' : 'missing';
  }
  if (!Object.hasOwn(stock.paths, name)) return 'unknown';
  return stock.paths[name] === 'missing' ? 'missing' : 'there';
}

/** Whether the node has it, and not as a single file or with nothing in it. What its agent can't see into may be data. */
export function holdsData(state: State, node: Node, data: Data): boolean {
  if (presenceOn(state, node, data) !== 'there') return false;
  const [stock, name] = [state.volumes.tables.stock.get(node.id), nameOn(node, data)];
  if (data.kind === 'volume') return !stock?.emptyVolumes?.includes(name);
  return stock?.paths[name] === 'directory' && !stock.emptyPaths?.includes(name);
}

const stocked = new WeakMap<State, { version: number; nodes: Map<string, Node[]> }>();

/** The nodes that are known to have it. */
export function nodesWith(state: State, data: Data): Node[] {
  const version = state.roster.version + state.volumes.stockVersion;
  let index = stocked.get(state);
  if (index?.version !== version) {
    index = { version, nodes: new Map() };
    stocked.set(state, index);
  }
  const nodes =
    index.nodes.get(dataKey(data)) ??
    [...state.nodes.values()].filter((node) => presenceOn(state, node, data) === 'there');
  index.nodes.set(dataKey(data), nodes);
  return nodes;
}

/** The file doesn't say what backs an external volume, but a node that has it does. */
export function isNetworkedOn(state: State, nodeId: string | undefined, mounted: Mounted): boolean {
  if (!mounted.isExternal) return mounted.isNetworked;
  const networked = state.volumes.tables.stock.get(nodeId)?.networked;
  return networked?.some(({ name, driver }) => name === mounted.name && !driver.startsWith('local-')) === true;
}

/** Whether other nodes reach the same files. `sticky: false` says so of a folder. */
export function isSharedOn(state: State, nodeId: string | undefined, mounted: Mounted): boolean {
  if (mounted.kind === 'volume') return isNetworkedOn(state, nodeId, mounted);
  return mounted.isLifted && isLocalOn(state, nodeId ?? nodesWith(state, mounted)[0]?.id, mounted);
}

/** Whether it is data that lives on this node, as opposed to a share, a socket or a single file. */
export function isLocalOn(state: State, nodeId: string | undefined, mounted: Mounted): boolean {
  if (mounted.kind !== 'path') return !isNetworkedOn(state, nodeId, mounted);
  return state.volumes.tables.stock.get(nodeId)?.paths[mounted.name] !== 'other';
}

export function pinsOn(state: State, nodeId: string | undefined, mounted: Mounted): boolean {
  return mounted.writes && !mounted.isLifted && isLocalOn(state, nodeId, mounted);
}

/** The targets of the volumes that have no name of their own, and that it writes to. */
export function anonymousTargets({ container: { mounts = [] } }: Spec): string[] {
  return mounts.flatMap((mount) => (mount.type === 'volume' && !mount.source && !mount.readOnly ? [mount.target] : []));
}

/** The same for a task, whose agent also knows those of the image. */
export function anonymousOf({ spec, status }: Task): string[] {
  return [...new Set([...anonymousTargets(spec), ...(status.anonymous ?? [])])];
}

export function describe({ kind, name }: Data): string {
  return kind === 'path' ? name : `the ${kind.replace('-', ' ')} ${name}`;
}
