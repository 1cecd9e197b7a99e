// `berth snapshot ls`.
import type { ServiceSnapshots, SnapshotList, SnapshotSetup, SnapshotView } from '../../../shared/api/snapshots.ts';
import { findScope, servicesIn } from '../state/find.ts';
import { isPerNode } from '../state/queries.ts';
import type { Service } from '../state/records.ts';
import { CLUSTER_STATE, type SnapshotSettings, type SnapshotStatus } from '../state/snapshots.ts';
import type { State } from '../state/state.ts';
import { hasSlot, notCoveredOf, usesOf } from './coverage.ts';
import { dueMs, problemOf } from './schedule.ts';
import { mountsIn, type PartMount, type SnapshotSet, servicesSavedIn, setsBySlot } from './sets.ts';

export function setupView({ repository, schedule, timezone }: SnapshotSettings): SnapshotSetup {
  return { repository, schedule, timezone };
}

export function snapshotView(set: SnapshotSet): SnapshotView {
  return {
    id: set.id,
    kind: set.node === undefined ? 'cluster' : 'data',
    time: new Date(set.atMs).toISOString(),
    cluster: set.cluster,
    node: set.node ?? null,
    stacks: [...new Set(mountsIn(set).map(({ stack }) => stack))].sort(),
    services: servicesSavedIn(set),
    bytes: set.parts.reduce((sum, { source }) => sum + source.bytes, 0),
    pausedMs: set.pausedMs,
    files: set.parts.map(({ source, resticId, file }) => ({ data: source.name, resticId, file })),
  };
}

/** The newest of this cluster's sets. Another cluster's count only if it has none, as when it is that one's successor. */
export function newestOf(state: State, oldestFirst: SnapshotSet[]): SnapshotSet | undefined {
  return oldestFirst.findLast(({ cluster }) => cluster === state.cluster.id) ?? oldestFirst.at(-1);
}

/** Sums up the sets that together hold a service's data. */
export function summaryOf(sets: SnapshotSet[]): SnapshotStatus['last'] {
  const [oldest] = sets.toSorted((a, b) => a.atMs - b.atMs);
  const bytes = sets.reduce((sum, set) => sum + snapshotView(set).bytes, 0);
  return oldest && { id: oldest.id, atMs: oldest.atMs, bytes, pausedMs: Math.max(...sets.map((set) => set.pausedMs)) };
}

/** Whether a slot that was saved is one that the service has now. */
export function isCurrentSlot(state: State, service: Service, { slot }: PartMount): boolean {
  return isPerNode(service) ? state.nodesByName.has(slot) : hasSlot(service, slot);
}

function serviceRow(
  state: State,
  service: Service,
  sets: SnapshotSet[] | undefined,
  nowMs: number,
): ServiceSnapshots[] {
  const status = state.snapshots.tables.snapshotStatus.get(service.name);
  const bySlot = setsBySlot(
    sets ?? [],
    (mount) => mount.service === service.name && isCurrentSlot(state, service, mount),
  );
  const last = sets
    ? summaryOf([...new Set([...bySlot.values()].flatMap((each) => newestOf(state, each) ?? []))])
    : status?.last;
  if (!last && usesOf(state, service).length === 0) return [];
  const row = {
    service: service.name,
    stack: service.stack,
    id: last?.id ?? null,
    time: last ? new Date(last.atMs).toISOString() : null,
    ageMs: last ? Math.max(0, nowMs - last.atMs) : null,
    bytes: last?.bytes ?? null,
    pausedMs: last?.pausedMs ?? null,
    nextAt: status ? new Date(dueMs(state, status, nowMs)).toISOString() : null,
    problem: (status && problemOf(state, status, nowMs)) ?? null,
  };
  return [row];
}

/** `all` is undefined if the repository can't be read. `of` may name what is in the repository but is not deployed. */
export function snapshotList(
  state: State,
  nowMs: number,
  all: SnapshotSet[] | undefined,
  of: string | undefined,
): Omit<SnapshotList, 'error'> {
  const { settings, tables } = state.snapshots;
  const isNamed = ({ stack, service }: Pick<PartMount, 'stack' | 'service'>): boolean =>
    [undefined, stack, service, `stack/${stack}`, `service/${service}`].includes(of);
  const sets = all?.filter((set) => of === undefined || mountsIn(set).some(isNamed));
  const services = (
    of === undefined || sets?.length
      ? [...state.services.values()].filter(({ stack, name }) => isNamed({ stack, service: name }))
      : servicesIn(state, findScope(state, of))
  ).sort((a, b) => (a.name < b.name ? -1 : 1));
  const own = tables.snapshotStatus.get(CLUSTER_STATE);
  const ownProblem = own && problemOf(state, own, nowMs);
  return {
    setup: settings ? setupView(settings) : null,
    services: services.flatMap((service) => serviceRow(state, service, sets, nowMs)),
    notCovered: services.flatMap((service) => [
      ...notCoveredOf(state, service),
      ...(tables.snapshotStatus.get(service.name)?.leftOut ?? []),
    ]),
    snapshots: (sets ?? []).map(snapshotView),
    warnings: [
      ...(ownProblem ? [`${CLUSTER_STATE} was not saved: ${ownProblem}`] : []),
      ...(settings?.checkError ? [`the last check failed: ${settings.checkError}`] : []),
    ],
  };
}
