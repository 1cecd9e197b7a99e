import type { Change, Task } from './records.ts';
import { Table } from './table.ts';

export interface Subnet {
  nodeId: string;
  cidr: string;
}

export interface NetworkRecords {
  subnet: Subnet;
}

export class NetworkState {
  readonly tables: { [K in keyof NetworkRecords]: Table<K> };

  constructor(journal: Change[]) {
    this.tables = { subnet: new Table('subnet', journal, ({ nodeId }) => nodeId) };
  }

  indexTask(_before: Task | undefined, _after: Task | undefined): void {}
}
