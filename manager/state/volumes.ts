import type { Change } from './records.ts';
import { Table } from './table.ts';

/** What a node was last seen to have. A node without one has never said. */
export interface Stock {
  nodeId: string;
  /** Its named local volumes, but for the unfinished copies and the left-over originals of moves. */
  volumes: string[];
  /** What is at each path that a service binds. One that is left out is unknown. */
  paths: Record<string, 'directory' | 'other' | 'missing'>;
}

/** While there is one, no task that mounts the volume runs on either node. */
export interface VolumeMove {
  volume: string;
  fromNodeId: string;
  toNodeId: string;
}

export interface VolumeRecords {
  stock: Stock;
  volumeMove: VolumeMove;
}

export class VolumeState {
  readonly tables: { [K in keyof VolumeRecords]: Table<K> };

  constructor(journal: Change[]) {
    this.tables = {
      stock: new Table('stock', journal, ({ nodeId }) => nodeId),
      volumeMove: new Table('volumeMove', journal, ({ volume }) => volume),
    };
  }
}
