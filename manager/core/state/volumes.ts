import type { MoveKind, MoveView } from '../../../shared/api/volumes.ts';
import type { Source } from '../../../shared/protocol/staging.ts';
import type { MoveMark } from '../../../shared/protocol/volume-marks.ts';
import type { PathKind, PathStorage } from '../../../shared/protocol/volumes.ts';
import type { Pin } from './pins.ts';
import type { Change } from './records.ts';
import { MultiMap, Table } from './table.ts';

// The stored records about volumes: what each node has, moves between nodes, and what moves leave behind.

/**
 * The volumes and paths that a node was last seen to have. A node that has never reported has no record. Its stored
 * kind is `stock`.
 */
export interface Inventory {
  nodeId: string;
  /** The node's named local volumes, except the unfinished copies and left-over originals of moves. */
  volumes: string[];
  /** The node's named volumes whose data is elsewhere: on NFS or CIFS, or behind a plugin. */
  networked?: { name: string; driver: string }[];
  /** The volumes that a stack or a Compose project made. */
  madeBy?: { name: string; stack: string; isFromCompose?: boolean | undefined }[];
  /** What is at each path that a service binds. A path that is left out is unknown. */
  paths: Record<string, PathKind>;
  /** The file system that each path is on, if the agent has reported it. */
  storage?: Record<string, PathStorage>;
  /** The volumes and paths that are known to be empty. */
  emptyVolumes?: string[];
  emptyPaths?: string[];
}

/** The part of a move that goes through a staging area on the target. */
export interface StagedMove {
  kind: MoveKind;
  stagingId: string;
  /**
   * - `copying`: passes are made while the services run.
   * - `stopping`: the services are stopped, and the last pass is made.
   * - `placing`: the target may have put the copy in place, so the move can't be cancelled.
   */
  step: 'copying' | 'stopping' | 'placing';
  sources: Source[];
  /** The source node is not asked for anything, and what it has is kept as superseded. */
  isSourceLost?: boolean | undefined;
  /** For a failover without its source: the time of the standby's copy. */
  asOfMs?: number | undefined;
  /** Nobody has confirmed the failover, so it may lose no more than `max_lag`. */
  isAutomatic?: boolean | undefined;
  /** For a restore: the pins that the slots get, if they lack them. */
  pins?: Omit<Pin, 'nodeId' | 'nodeName'>[] | undefined;
}

/**
 * A move that is under way, or a failover, restore or snapshot that needs the data to itself. Except while it is
 * `copying`, no task that mounts the data runs on either node.
 */
export interface VolumeMove {
  /** A data name, as `dataNameOf` gives it. */
  volume: string;
  fromNodeId: string;
  toNodeId: string;
  /** Volumes that have to stay together are moved under one id, and all at once. */
  id: string;
  /** The name of the token that asked for the move. */
  actor: string;
  /** The services that were stopped for the move. */
  services: string[];
  /** Unset if a node can't copy in passes. The services are then stopped, and each volume is sent as one archive. */
  staged?: StagedMove | undefined;
}

/** The standby of a service's data, and of all data that has to stay with it. */
export interface Standby {
  /** The first by name of those of `services` that ask for a standby. */
  service: string;
  services: string[];
  /** The id of the staging area on both nodes. */
  stagingId: string;
  /** Changes whenever the data goes to another node. */
  leaseId: string;
  /** Whether the services run only under the lease. */
  isLeased: boolean;
  liveNodeId: string;
  /** The node that keeps the copy. Unset while no node suits. */
  nodeId?: string | undefined;
  /** The last whole copy. `isLeased` says that the live node had learnt of the lease by then. */
  copy?: { asOfMs: number; pausedMs: number; sentBytes: number; sources: Source[]; isLeased: boolean } | undefined;
  /** Why the latest attempt at a copy or a failover failed, or what else the user should know. */
  problem?: string | undefined;
  /** Since when it has had one problem or another. */
  problemSinceMs?: number | undefined;
  sinceMs: number;
}

/** How a standby's problem begins if an automatic failover was refused. */
export const NOT_FAILED_OVER = 'it has not failed over: ';

/** A standby's staging area that its node has yet to remove. */
export interface StaleArea {
  nodeId: string;
  stagingId: string;
}

/** The outcome of a move, kept for a client that asks after the move has ended. */
export interface EndedMove {
  view: MoveView;
  atMs: number;
}

/** A volume that has the right name but not the right data. No task that mounts that name may go to its node. */
export interface SetAside {
  volume: string;
  nodeId: string;
  /**
   * `original`: what a move left on its source node, for the user to remove. `copy`: the copy of an unfinished move.
   */
  what: 'original' | 'copy';
  /** The volume was the destination of a move, and was given up later. It is kept like an original. */
  isSuperseded?: boolean;
  /** It is known to have had no files when it was set aside, as a volume that its service never wrote to. */
  wasEmpty?: boolean;
  /** It had no files when its node last reported, and may have had some when it was set aside. */
  isEmptied?: boolean;
  /** The name of another node with this volume, if a restore left it unclear which is newer. The user has to choose. */
  rival?: string;
  /** The id of the move that made the copy. The copy also has it as a label. */
  copyId?: string;
  /** This record came back with a restored store, so the copy's move may have finished since. */
  predatesRestore?: boolean;
  sinceMs: number;
}

/** The mark that a move has put on a volume on its node, or is about to. It outlives the volume. */
export interface MarkRecord {
  volume: string;
  nodeId: string;
  mark: MoveMark;
  /** The node has not been given the mark yet. */
  isPending?: boolean;
  /** The pending mark makes an old copy live again. Until the node has it, its agent starts no task on the copy. */
  isAwaited?: boolean;
}

export interface VolumeRecords {
  volumeMark: MarkRecord;
  stock: Inventory;
  volumeMove: VolumeMove;
  setAside: SetAside;
  endedMove: EndedMove;
  standby: Standby;
  staleArea: StaleArea;
}

/** The key of a record about one volume on one node. */
export function setAsideKey({ nodeId, volume }: Pick<SetAside, 'nodeId' | 'volume'>): string {
  return `${nodeId}/${volume}`;
}

export function staleAreaKey({ nodeId, stagingId }: StaleArea): string {
  return `${nodeId}/${stagingId}`;
}

/** Whether a move keeps the data's tasks from running. */
export function stopsTasks(move: Pick<VolumeMove, 'staged'>): boolean {
  return move.staged?.step !== 'copying';
}

/** The tables of volume records, and their indexes. */
export class VolumeState {
  readonly tables: { [K in keyof VolumeRecords]: Table<K> };
  /** By node id. The store has them under their released name, `stock`. */
  readonly inventories: Table<'stock'>;
  /** By node id, and then by volume. */
  readonly setAsideByNode = new MultiMap<SetAside>();
  /** By the name of each of their services. */
  readonly standbysByService = new MultiMap<Standby>();
  /** Rises with each change to any inventory, so that caches built from the inventories know when to rebuild. */
  inventoryVersion = 0;

  constructor(journal: Change[]) {
    this.inventories = new Table(
      'stock',
      journal,
      ({ nodeId }) => nodeId,
      () => this.inventoryVersion++,
    );
    this.tables = {
      stock: this.inventories,
      volumeMove: new Table('volumeMove', journal, ({ volume }) => volume),
      volumeMark: new Table('volumeMark', journal, setAsideKey),
      endedMove: new Table('endedMove', journal, ({ view }) => view.id),
      standby: new Table(
        'standby',
        journal,
        ({ service }) => service,
        (before, after) =>
          this.standbysByService.moveAll(
            (after ?? before)?.service ?? '',
            after,
            before?.services ?? [],
            after?.services ?? [],
          ),
      ),
      staleArea: new Table('staleArea', journal, staleAreaKey),
      setAside: new Table('setAside', journal, setAsideKey, (before, after) =>
        this.setAsideByNode.move((after ?? before)?.volume ?? '', after, before?.nodeId, after?.nodeId),
      ),
    };
  }

  /** The standby that covers a service's data. */
  standbyOf(service: string): Standby | undefined {
    const [standby] = this.standbysByService.of(service).values();
    return standby;
  }
}
