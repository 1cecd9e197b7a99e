import type { Change } from './records.ts';
import { MultiMap, Table } from './table.ts';

/** A volume or folder on a node that a container mounts. */
export interface Data {
  kind: 'volume' | 'path' | 'host-volume';
  /** A path, or a volume's name in the engine. Templates that refer to the node are left unexpanded. */
  name: string;
}

/** Records the node on which a slot has written a volume or path. A pin outlives both its service and its node. */
export interface Pin extends Data {
  service: string;
  /** A replica number, without a job's run. */
  slot: string;
  nodeId: string;
  /** Kept for messages after the node has been removed. */
  nodeName: string;
  /** The id of the task that was allowed to start on the node. It is cleared once the agent reports a container. */
  unprovenBy?: string;
  /** Where the container mounts the data. A pin stored by 0.6.0 gains this when its task next passes the data hook. */
  target?: string;
  /** Changes when the user unpins the data, which tells the agent to stop expecting the data that it saw before. */
  origin?: string;
  /** The node's agent was replaced, so the new agent has no record of having seen the data. */
  isInherited?: boolean | undefined;
  /** The user has confirmed that the service may go on without this data. */
  isLeft?: true | undefined;
  /**
   * The service was free to move, but only this node had the files when the node was removed. The pin is dropped once
   * any node has them.
   */
  isLastCopy?: true;
  /** Berth copied the data to this node, along with the files that the service binds from its project's folder. */
  isCarried?: true | undefined;
  isAnonymous?: true;
  /** An anonymous volume that no agent has yet seen written to. The pin is dropped if an agent finds it unwritten. */
  isPresumed?: true | undefined;
  /**
   * The `lineage` of the service that wrote to an anonymous volume. A service redeployed under the name takes it over.
   */
  lineage?: string | undefined;
}

/** The user has given up a volume or a path on a node, with `volume unpin` or `volume rm`. */
export interface Unpinned extends Data {
  nodeId: string;
  /** The `origin` for pins and assignments that are made from now on. */
  origin: string;
  /** Tasks with a serial up to this one had the data before it was given up. */
  lastTaskSerial: number;
  /** The services that may start elsewhere, although the path's files are on this node. */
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

/** Identifies one volume or path on one node. */
export function locationKey(nodeId: string, data: Data): string {
  return `${nodeId} ${dataKey(data)}`;
}

/** The tables of pins and unpinned data, and their indexes. */
export class PinState {
  readonly tables: { [K in keyof PinRecords]: Table<K> };
  /** By `dataKey`. */
  readonly byData = new MultiMap<Pin>();
  readonly byNode = new MultiMap<Pin>();
  readonly byService = new MultiMap<Pin>();
  readonly anonymousByService = new MultiMap<Pin>();
  private readonly byLocation = new MultiMap<Pin>();

  constructor(journal: Change[]) {
    this.tables = {
      pin: new Table('pin', journal, pinKey, this.index.bind(this)),
      unpinned: new Table('unpinned', journal, (record) => locationKey(record.nodeId, record)),
    };
  }

  get(service: string, slot: string, { kind, name }: Data): Pin | undefined {
    return this.tables.pin.get(pinKey({ service, slot, kind, name }));
  }

  /** Any slot's pin to that data on that node. */
  anyAt(nodeId: string, data: Data): Pin | undefined {
    const [pin] = this.byLocation.of(locationKey(nodeId, data)).values();
    return pin;
  }

  unpinnedAt(nodeId: string, data: Data): Unpinned | undefined {
    return this.tables.unpinned.get(locationKey(nodeId, data));
  }

  private index(before: Pin | undefined, after: Pin | undefined): void {
    const pin = after ?? before;
    if (!pin) return;
    this.byData.move(pinKey(pin), after, before && dataKey(before), after && dataKey(after));
    this.byNode.move(pinKey(pin), after, before?.nodeId, after?.nodeId);
    this.byService.move(pinKey(pin), after, before?.service, after?.service);
    if (pin.isAnonymous) this.anonymousByService.move(pinKey(pin), after, before?.service, after?.service);
    this.byLocation.move(
      pinKey(pin),
      after,
      before && locationKey(before.nodeId, before),
      after && locationKey(after.nodeId, after),
    );
  }
}
