import type { ManagerView } from '../../shared/api/managers.ts';
import type { State } from '../core/state/state.ts';
import { timeOf } from './encoding.ts';
import type { Stamp } from './event-log.ts';
import { DockerError } from './http.ts';

/** The cluster as one request sees it. */
export interface ClusterSnapshot {
  state: State;
  nowMs: number;
  managers: ManagerView[];
  stamps: ReadonlyMap<string, Stamp>;
  /** The hostname of the machine whose socket got the request. */
  hostname: string;
}

/** The records of one kind, as Swarm would show them. */
export interface Collection<Row> {
  select(cluster: ClusterSnapshot, query: URLSearchParams): Row[];
  /** Finds one record by id, name or prefix. Throws Docker's error if none matches, or several do. */
  find(cluster: ClusterSnapshot, term: string, query: URLSearchParams): Row;
  /** Returns a function that renders a row. The function is valid for one read of the state. */
  presenter(cluster: ClusterSnapshot, query: URLSearchParams): (row: Row) => object;
}

/** This is more than the changes in any term, so a record's version never falls when a new term begins. */
const VERSIONS_PER_EPOCH = 1e9;

export function metaOf(
  { state, stamps }: ClusterSnapshot,
  id: string,
  createdMs?: number,
  updatedMs = createdMs,
): object {
  const stamp = stamps.get(id);
  return {
    ID: id,
    Version: { Index: state.cluster.epoch * VERSIONS_PER_EPOCH + (stamp?.count ?? 0) },
    CreatedAt: timeOf(createdMs),
    UpdatedAt: timeOf(stamp?.atMs ?? updatedMs),
  };
}

export function exactlyOne<Row>(kind: string, term: string, found: Row[]): Row {
  if (found.length > 1) throw new DockerError(400, `${kind} ${term} is ambiguous (${found.length} matches found)`);
  if (!found[0]) throw new DockerError(404, `${kind} ${term} not found`);
  return found[0];
}
