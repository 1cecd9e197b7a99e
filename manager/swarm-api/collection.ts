import type { ManagerView } from '../../shared/api/managers.ts';
import type { State } from '../core/state/state.ts';
import type { Stamp } from './chronicle.ts';
import { DockerError } from './http.ts';
import { timeOf } from './ids.ts';

/** All that an answer is made from. */
export interface Scene {
  state: State;
  nowMs: number;
  managers: ManagerView[];
  stamps: ReadonlyMap<string, Stamp>;
  /** Of the machine whose socket was asked. */
  hostname: string;
}

/** The records of one kind, as Swarm would show them. */
export interface Collection<Row> {
  select(scene: Scene, query: URLSearchParams): Row[];
  /** Throws Docker's error if there is none, or several. */
  find(scene: Scene, term: string, query: URLSearchParams): Row;
  /** What it gives is for one read of the state. */
  presenter(scene: Scene, query: URLSearchParams): (row: Row) => object;
}

/** More than a term has changes, so that a version never falls. */
const VERSIONS_PER_EPOCH = 1e9;

export function metaOf({ state, stamps }: Scene, id: string, createdMs?: number, updatedMs = createdMs): object {
  const stamp = stamps.get(id);
  return {
    ID: id,
    Version: { Index: state.cluster.epoch * VERSIONS_PER_EPOCH + (stamp?.count ?? 0) },
    CreatedAt: timeOf(createdMs),
    UpdatedAt: timeOf(stamp?.atMs ?? updatedMs),
  };
}

export function theOne<Row>(kind: string, term: string, found: Row[]): Row {
  if (found.length > 1) throw new DockerError(400, `${kind} ${term} is ambiguous (${found.length} matches found)`);
  if (!found[0]) throw new DockerError(404, `${kind} ${term} not found`);
  return found[0];
}
