import type { Change } from './records.ts';
import { Groups, Table } from './table.ts';

/** Something on a node that a container mounts. */
export interface Data {
  kind: 'volume' | 'path' | 'host-volume';
  /** For a volume, the engine's name. Templates that speak of the node are left in. */
  name: string;
}

/** Where a slot has written one of its volumes or paths. It outlives the service, and the node. */
export interface Pin extends Data {
  service: string;
  /** A replica number, without a job's run. */
  slot: string;
  nodeId: string;
  /** For when the node has been removed. */
  nodeName: string;
  /** The task that was let start there, until a container has been reported. */
  unprovenBy?: string;
  /** The task that was first pinned to this data on this node. Another one tells the agent that the old data was given up. */
  origin?: string;
  /** Its node's agent was replaced, and the new one has no memory of having seen the data. */
  isInherited?: boolean;
}

export interface PinRecords {
  pin: Pin;
}

export function dataKey({ kind, name }: Data): string {
  return `${kind} ${name}`;
}

export function pinKey(pin: Pick<Pin, 'service' | 'slot' | 'kind' | 'name'>): string {
  return `${pin.service}/${pin.slot}/${dataKey(pin)}`;
}

function placeKey(nodeId: string, data: Data): string {
  return `${nodeId} ${dataKey(data)}`;
}

export class PinState {
  readonly tables: { [K in keyof PinRecords]: Table<K> };
  /** By `dataKey`. */
  readonly byData = new Groups<Pin>();
  readonly byNode = new Groups<Pin>();
  private readonly byPlace = new Groups<Pin>();

  constructor(journal: Change[]) {
    this.tables = { pin: new Table('pin', journal, pinKey, this.index.bind(this)) };
  }

  get(service: string, slot: string, { kind, name }: Data): Pin | undefined {
    return this.tables.pin.get(pinKey({ service, slot, kind, name }));
  }

  /** Any slot's pin to that data on that node. */
  anyAt(nodeId: string, data: Data): Pin | undefined {
    const [pin] = this.byPlace.of(placeKey(nodeId, data)).values();
    return pin;
  }

  private index(before: Pin | undefined, after: Pin | undefined): void {
    const pin = after ?? before;
    if (!pin) return;
    this.byData.move(pinKey(pin), after, before && dataKey(before), after && dataKey(after));
    this.byNode.move(pinKey(pin), after, before?.nodeId, after?.nodeId);
    this.byPlace.move(
      pinKey(pin),
      after,
      before && placeKey(before.nodeId, before),
      after && placeKey(after.nodeId, after),
    );
  }
}
