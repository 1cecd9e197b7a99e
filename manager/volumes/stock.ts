import { sameContent } from '../../shared/canonical.ts';
import type { TaskSpec } from '../../shared/model/spec.ts';
import { type FoundVolume, MAX_STOCK_PATHS, type PathState } from '../../shared/volumes.ts';
import type { State } from '../state/state.ts';
import { type Stock, setAsideKey } from '../state/volumes.ts';
import type { Turn } from '../turn.ts';
import { followMarks } from './marks.ts';

export function namedVolumesOf({ container: { mounts = [] } }: TaskSpec): string[] {
  return mounts.flatMap((mount) => (mount.type === 'volume' && mount.source ? [mount.source] : []));
}

export function boundPathsOf({ container: { mounts = [] } }: TaskSpec): string[] {
  const sources = mounts.flatMap((mount) => (mount.type === 'bind' ? [mount.source] : []));
  return sources.filter((path) => path.startsWith('/') && !path.includes('{{'));
}

/** The paths worth knowing about. Past the limit, those of `first` are the ones that stay. */
export function pathsInUse(state: State, first: string[] = []): string[] {
  const bound = [...state.specs.values()].flatMap(boundPathsOf).sort();
  return [...new Set([...first, ...bound])].slice(0, MAX_STOCK_PATHS);
}

export function hasVolume(stock: Stock | undefined, volume: string): boolean {
  return Boolean(stock?.volumes.includes(volume) || stock?.networked?.some(({ name }) => name === volume));
}

export function volumesIn({ volumes, networked = [], madeBy = [], emptyVolumes }: Stock): FoundVolume[] {
  const empty = new Set(emptyVolumes);
  const stacks = new Map(madeBy.map(({ name, stack }) => [name, stack]));
  return [
    ...volumes.map((name) => ({
      name,
      driver: 'local',
      isLocal: true,
      stack: stacks.get(name),
      isEmpty: empty.has(name),
    })),
    ...networked.map(({ name, driver }) => ({ name, driver, isLocal: false, stack: stacks.get(name) })),
  ];
}

function putIfChanged({ state }: Turn, stock: Stock): void {
  const table = state.volumes.tables.stock;
  if (state.nodes.get(stock.nodeId) && !sameContent(table.get(stock.nodeId) ?? {}, stock)) table.put(stock);
}

/** Takes these as all the named volumes of the node. */
export function recordVolumes(turn: Turn, nodeId: string, found: FoundVolume[]): void {
  const { tables, setAsideByNode } = turn.state.volumes;
  for (const kept of [...setAsideByNode.of(nodeId).values()]) {
    const isGone = kept.what === 'original' && !found.some(({ name }) => name === kept.volume);
    if (isGone) tables.setAside.delete(setAsideKey(kept));
  }
  putVolumes(turn, nodeId, followMarks(turn, nodeId, found));
}

function putVolumes(turn: Turn, nodeId: string, found: FoundVolume[]): void {
  const { tables, setAsideByNode } = turn.state.volumes;
  const aside = setAsideByNode.of(nodeId);
  const usable = found.filter(({ name }) => !aside.has(name)).sort((a, b) => (a.name < b.name ? -1 : 1));
  const networked = usable.flatMap(({ name, driver, isLocal }) => (isLocal ? [] : [{ name, driver }]));
  const madeBy = usable.flatMap(({ name, stack }) => (stack === undefined ? [] : [{ name, stack }]));
  const emptyVolumes = usable.flatMap(({ name, isEmpty }) => (isEmpty ? [name] : []));
  const { paths = {}, emptyPaths } = tables.stock.get(nodeId) ?? {};
  putIfChanged(turn, {
    nodeId,
    volumes: usable.flatMap(({ name, isLocal }) => (isLocal ? [name] : [])),
    ...(networked.length > 0 && { networked }),
    ...(madeBy.length > 0 && { madeBy }),
    ...(emptyVolumes.length > 0 && { emptyVolumes }),
    paths,
    ...(emptyPaths && { emptyPaths }),
  });
}

/** For what the manager itself has just done to one volume. */
export function restock(turn: Turn, nodeId: string, volume: string, now: FoundVolume | undefined): void {
  const stock = turn.state.volumes.tables.stock.get(nodeId);
  const others = stock ? volumesIn(stock).filter(({ name }) => name !== volume) : [];
  if (stock || now) putVolumes(turn, nodeId, now ? [...others, now] : others);
}

/** A path that could not be told stays as it was last seen. Those that are not in `inUse` are dropped. */
export function recordPaths(turn: Turn, nodeId: string, found: Map<string, PathState | null>, inUse: string[]): void {
  const stock = turn.state.volumes.tables.stock.get(nodeId);
  if (!stock) return;
  const paths: Stock['paths'] = {};
  const [wereEmpty, empty] = [new Set(stock.emptyPaths), [] as string[]];
  for (const path of inUse) {
    const kind = found.get(path) ?? (wereEmpty.has(path) ? 'empty' : stock.paths[path]);
    if (kind) paths[path] = kind === 'empty' ? 'directory' : kind;
    if (kind === 'empty') empty.push(path);
  }
  putIfChanged(turn, { ...stock, paths, emptyPaths: empty.length > 0 ? empty.sort() : undefined });
}
