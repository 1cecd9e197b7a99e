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
  /** Where the container mounts it. A pin of 0.6.0 gets this when its task is next looked at. */
  target?: string;
  /** Changes when the user gives the data up, which tells the agent not to wait for what it saw before. */
  origin?: string;
  /** Its node's agent was replaced, and the new one has no memory of having seen the data. */
  isInherited?: boolean | undefined;
  /** The user has confirmed that the service goes on without it. */
  isLeft?: true | undefined;
  /** The service could move, but only this node had the files when it was removed. The pin goes once any node has them. */
  isLastCopy?: true;
  isAnonymous?: true;
  /** An anonymous volume that no agent has yet found written to. The pin goes if one finds that it wasn't. */
  isPresumed?: true | undefined;
  /** That of the service that wrote to an anonymous volume. One that is deployed again under the name gets it back. */
  lineage?: string | undefined;
}

/** The user has given up a volume or a path on a node, with `volume unpin` or `volume rm`. */
export interface Unpinned extends Data {
  nodeId: string;
  /** For the pins and assignments from then on. */
  origin: string;
  /** Tasks up to this one had the data before it was given up. */
  lastTaskSerial: number;
  /** These may start elsewhere, though the path's files are on that node. */
  services: string[];
}

export interface PinRecords {
  pin: Pin;
  unpinned: Unpinned;
}

export function dataKey({ kind, name }: Data): string {
  return `${kind} ${name}`;
}

export function pinKey(pin: Pick<Pin, 'service' | 'slot' | 'kind' | 'name'>): string {
  return `${pin.service}/${pin.slot}/${dataKey(pin)}`;
}

export function placeKey(nodeId: string, data: Data): string {
  return `${nodeId} ${dataKey(data)}`;
}

export class PinState {
  readonly tables: { [K in keyof PinRecords]: Table<K> };
  /** By `dataKey`. */
  readonly byData = new Groups<Pin>();
  readonly byNode = new Groups<Pin>();
  readonly byService = new Groups<Pin>();
  readonly anonymousByService = new Groups<Pin>();
  private readonly byPlace = new Groups<Pin>();

  constructor(journal: Change[]) {
    this.tables = {
      pin: new Table('pin', journal, pinKey, this.index.bind(this)),
      unpinned: new Table('unpinned', journal, (record) => placeKey(record.nodeId, record)),
    };
  }

  get(service: string, slot: string, { kind, name }: Data): Pin | undefined {
    return this.tables.pin.get(pinKey({ service, slot, kind, name }));
  }

  /** Any slot's pin to that data on that node. */
  anyAt(nodeId: string, data: Data): Pin | undefined {
    const [pin] = this.byPlace.of(placeKey(nodeId, data)).values();
    return pin;
  }

  unpinnedAt(nodeId: string, data: Data): Unpinned | undefined {
    return this.tables.unpinned.get(placeKey(nodeId, data));
  }

  private index(before: Pin | undefined, after: Pin | undefined): void {
    const pin = after ?? before;
    if (!pin) return;
    this.byData.move(pinKey(pin), after, before && dataKey(before), after && dataKey(after));
    this.byNode.move(pinKey(pin), after, before?.nodeId, after?.nodeId);
    this.byService.move(pinKey(pin), after, before?.service, after?.service);
    if (pin.isAnonymous) this.anonymousByService.move(pinKey(pin), after, before?.service, after?.service);
    this.byPlace.move(
      pinKey(pin),
      after,
      before && placeKey(before.nodeId, before),
      after && placeKey(after.nodeId, after),
    );
  }
}
