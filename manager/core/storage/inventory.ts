import type { TaskSpec } from '../../../shared/model/spec.ts';
import { isAnonymous, isNeverData, isVolumeName } from '../../../shared/model/storage.ts';
import type { PathStorage } from '../../../shared/protocol/volumes.ts';
import { type FoundVolume, MAX_INVENTORY_PATHS, type PathState } from '../../../shared/protocol/volumes.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';
import { type Inventory, setAsideKey } from '../state/volumes.ts';
import { followMarks } from './marks.ts';

// Records each node's inventory: the volumes and bound paths that the node was last seen to have. The table is called
// `stock`, which is its key in the store.

export function namedVolumesOf({ container: { mounts = [] } }: TaskSpec): string[] {
  return mounts.flatMap((mount) => (mount.type === 'volume' && mount.source ? [mount.source] : []));
}

export function boundPathsOf({ container: { mounts = [] } }: TaskSpec): string[] {
  const sources = mounts.flatMap((mount) => (mount.type === 'bind' ? [mount.source] : []));
  return sources.filter((path) => path.startsWith('/') && !path.includes('{{') && !isNeverData(path));
}

/** The paths to ask the nodes about. If there are too many, those in `first` are kept. */
export function pathsInUse(state: State, first: string[] = []): string[] {
  const bound = [...state.specs.values()].flatMap(boundPathsOf).sort();
  return [...new Set([...first, ...bound])].slice(0, MAX_INVENTORY_PATHS);
}

/** The anonymous volumes that slots are pinned to on a node, or that a move has set aside there. */
export function anonymousOn(state: State, nodeId: string): string[] {
  const pinned = [...state.pins.byNode.of(nodeId).values()].map(({ name }) => name);
  return [...new Set([...pinned, ...state.volumes.setAsideByNode.of(nodeId).keys()])].filter(isAnonymous);
}

/** The anonymous volumes of nodes that are down or removed. Such a machine may have joined again under another name. */
export function lostAnonymous(state: State): string[] {
  const lost = [...state.pins.byNode.names()].filter((nodeId) => state.nodes.get(nodeId)?.status !== 'ready');
  return lost.flatMap((nodeId) => anonymousOn(state, nodeId));
}

export function hasVolume(inventory: Inventory | undefined, volume: string): boolean {
  return Boolean(inventory?.volumes.includes(volume) || inventory?.networked?.some(({ name }) => name === volume));
}

export function volumesIn({ volumes, networked = [], madeBy = [], emptyVolumes }: Inventory): FoundVolume[] {
  const empty = new Set(emptyVolumes);
  const stacks = new Map(madeBy.map(({ name, ...maker }) => [name, maker]));
  return [
    ...volumes.map((name) => ({
      name,
      driver: 'local',
      isLocal: true,
      ...stacks.get(name),
      isEmpty: empty.has(name),
    })),
    ...networked.map(({ name, driver }) => ({ name, driver, isLocal: false, ...stacks.get(name) })),
  ];
}

function putIfChanged({ state }: Transaction, inventory: Inventory): void {
  const table = state.volumes.inventories;
  if (state.nodes.get(inventory.nodeId) && !sameContent(table.get(inventory.nodeId) ?? {}, inventory))
    table.put(inventory);
}

/** Records `found` as the complete list of a node's named volumes. */
export function recordVolumes(tx: Transaction, nodeId: string, found: FoundVolume[]): void {
  const { tables, setAsideByNode } = tx.state.volumes;
  for (const kept of [...setAsideByNode.of(nodeId).values()]) {
    const isGone =
      kept.what === 'original' && isVolumeName(kept.volume) && !found.some(({ name }) => name === kept.volume);
    if (isGone) tables.setAside.delete(setAsideKey(kept));
  }
  putVolumes(tx, nodeId, followMarks(tx, nodeId, found));
}

function putVolumes(tx: Transaction, nodeId: string, found: FoundVolume[]): void {
  const { setAsideByNode } = tx.state.volumes;
  const aside = setAsideByNode.of(nodeId);
  const usable = found.filter(({ name }) => !aside.has(name)).sort((a, b) => (a.name < b.name ? -1 : 1));
  const networked = usable.flatMap(({ name, driver, isLocal }) => (isLocal ? [] : [{ name, driver }]));
  const madeBy = usable.flatMap(({ name, stack, isFromCompose }) =>
    stack === undefined ? [] : [{ name, stack, isFromCompose }],
  );
  const emptyVolumes = usable.flatMap(({ name, isEmpty }) => (isEmpty ? [name] : []));
  const { paths = {}, emptyPaths, storage } = tx.state.volumes.inventories.get(nodeId) ?? {};
  putIfChanged(tx, {
    nodeId,
    volumes: usable.flatMap(({ name, isLocal }) => (isLocal ? [name] : [])),
    ...(networked.length > 0 && { networked }),
    ...(madeBy.length > 0 && { madeBy }),
    ...(emptyVolumes.length > 0 && { emptyVolumes }),
    paths,
    ...(emptyPaths && { emptyPaths }),
    ...(storage && { storage }),
  });
}

/**
 * Updates one volume in a node's inventory, after the manager itself has changed it. `now` is undefined if it is gone.
 */
export function updateInventory(tx: Transaction, nodeId: string, volume: string, now: FoundVolume | undefined): void {
  const inventory = tx.state.volumes.inventories.get(nodeId);
  if (!isVolumeName(volume)) return;
  const others = inventory ? volumesIn(inventory).filter(({ name }) => name !== volume) : [];
  if (inventory || now) putVolumes(tx, nodeId, now ? [...others, now] : others);
}

/** Records that the manager has put files at a path on a node. */
export function noteFilledPath(tx: Transaction, nodeId: string, path: string, isFile: boolean | undefined): void {
  const inventory = tx.state.volumes.inventories.get(nodeId);
  if (!inventory) return;
  const paths: Inventory['paths'] = { ...inventory.paths, [path]: isFile ? 'other' : 'directory' };
  const storage: Inventory['storage'] = {
    ...inventory.storage,
    [path]: { backing: 'disk', isFile: isFile || undefined },
  };
  putIfChanged(tx, { ...inventory, paths, storage, emptyPaths: inventory.emptyPaths?.filter((each) => each !== path) });
}

/** What a node has reported about a path. */
export interface PathFacts {
  state: PathState;
  storage?: PathStorage | undefined;
}

/**
 * Counts the empty mount point of a missing disk or share as `missing`, so that no task starts on it. The path's former
 * storage is remembered until the disk is back.
 */
function withUnmountedDisk({ state, storage }: PathFacts, before: PathStorage | undefined): PathFacts {
  const isUncovered =
    (before?.backing === 'network' && storage?.backing !== 'network' && state === 'empty') ||
    (before?.backing === 'disk' && storage?.backing === 'system' && state === 'empty');
  if (storage?.isUnmounted || isUncovered)
    return { state: 'missing', storage: { backing: 'disk', ...before, isUnmounted: true } };
  return { state, storage: storage ?? (before && { ...before, isUnmounted: undefined }) };
}

/**
 * Records a node's report on its paths. A path with no result keeps its last state. Paths not in `inUse` are dropped.
 */
export function recordPaths(
  tx: Transaction,
  nodeId: string,
  found: Map<string, PathFacts | null>,
  inUse: string[],
): void {
  const inventory = tx.state.volumes.inventories.get(nodeId);
  if (!inventory) return;
  const [paths, storage]: [Inventory['paths'], NonNullable<Inventory['storage']>] = [{}, {}];
  const [wereEmpty, empty] = [new Set(inventory.emptyPaths), [] as string[]];
  for (const path of inUse) {
    const [reported, before] = [found.get(path), inventory.storage?.[path]];
    const now = reported
      ? withUnmountedDisk(reported, before)
      : { state: wereEmpty.has(path) ? ('empty' as const) : inventory.paths[path], storage: before };
    // The user has deleted a folder that a move left behind.
    if (reported?.state === 'missing' && !now.storage?.isUnmounted)
      tx.state.volumes.tables.setAside.delete(setAsideKey({ nodeId, volume: path }));
    if (now.state) paths[path] = now.state === 'empty' ? 'directory' : now.state;
    if (now.state === 'empty') empty.push(path);
    if (now.storage) storage[path] = now.storage;
  }
  const emptyPaths = empty.length > 0 ? empty.sort() : undefined;
  putIfChanged(tx, { ...inventory, paths, emptyPaths, storage: Object.keys(storage).length > 0 ? storage : undefined });
}
