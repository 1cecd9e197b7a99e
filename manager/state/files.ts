import type { Change } from './records.ts';
import { Table } from './table.ts';

/** One version of a secret or config. */
export interface Content {
  id: string;
  sealed: string;
}

export interface FileRecords {
  content: Content;
}

export class FileState {
  readonly tables: { [K in keyof FileRecords]: Table<K> };

  constructor(journal: Change[]) {
    this.tables = { content: new Table('content', journal, ({ id }) => id) };
  }
}
