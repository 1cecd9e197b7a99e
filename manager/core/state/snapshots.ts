// The stored records about snapshots: where they go, and how the latest attempts went. Only the repository says which exist.
import type { NotCovered } from '../../../shared/api/snapshots.ts';
import type { Change } from './records.ts';
import { Table } from './table.ts';

/** Stands for the cluster's own state where a service's name would. No service can have this name. */
export const CLUSTER_STATE = "the cluster's state";

export interface SnapshotSettings {
  /** As it may be shown. */
  repository: string;
  /** restic's id of the repository. */
  repositoryId: string;
  /** A `RepositoryAccess`, as sealed JSON. */
  sealedAccess: string;
  schedule: string;
  timezone: string;
  /** Why the latest `berth snapshot check` failed. */
  checkError?: string | undefined;
}

export interface SnapshotStatus {
  /** A service's name, or CLUSTER_STATE. */
  subject: string;
  /** When the latest attempt began. Before the first, it is when the service was first seen to have data. */
  triedAtMs: number;
  /** The latest attempt that saved all of its data. */
  last?: { id: string; atMs: number; bytes: number; pausedMs: number } | undefined;
  /** The attempts that have failed in a row. The latest ended at `atMs`. */
  failure?: { error: string; count: number; atMs: number } | undefined;
  /** What the latest attempt found that it had to leave out. */
  leftOut?: NotCovered[] | undefined;
}

export interface SnapshotRecords {
  snapshotSettings: SnapshotSettings;
  snapshotStatus: SnapshotStatus;
}

export class SnapshotState {
  readonly tables: { [K in keyof SnapshotRecords]: Table<K> };

  constructor(journal: Change[]) {
    this.tables = {
      snapshotSettings: new Table('snapshotSettings', journal, () => 'this'),
      snapshotStatus: new Table('snapshotStatus', journal, ({ subject }) => subject),
    };
  }

  /** Undefined while snapshots are off. */
  get settings(): SnapshotSettings | undefined {
    return this.tables.snapshotSettings.get('this');
  }
}
