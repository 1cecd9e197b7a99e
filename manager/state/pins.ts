import type { Change } from './records.ts';
import { Table } from './table.ts';

/** Where a slot has written its data. It outlives the service. */
export interface Pin {
  service: string;
  slot: string;
  nodeId: string;
  /** The engine's names for them. */
  volumes: string[];
  paths: string[];
}

export interface PinRecords {
  pin: Pin;
}

export class PinState {
  readonly tables: { [K in keyof PinRecords]: Table<K> };

  constructor(journal: Change[]) {
    this.tables = { pin: new Table('pin', journal, ({ service, slot }) => `${service}/${slot}`) };
  }
}
