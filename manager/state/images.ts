import type { Change } from './records.ts';
import { Table } from './table.ts';

export interface Login {
  id: string;
  sealed: string;
}

export interface ImageRecords {
  login: Login;
}

export class ImageState {
  readonly tables: { [K in keyof ImageRecords]: Table<K> };

  constructor(journal: Change[]) {
    this.tables = { login: new Table('login', journal, ({ id }) => id) };
  }
}
