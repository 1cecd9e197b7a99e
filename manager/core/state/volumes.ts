import type { MoveView } from '../../../shared/api/volumes.ts';
import type { MoveMark } from '../../../shared/protocol/volume-marks.ts';
import type { PathKind, PathStorage } from '../../../shared/protocol/volumes.ts';
import type { Change } from './records.ts';
import { Groups, Table } from './table.ts';

/** What a node was last seen to have. A node without one has never said. */
export interface Inventory {
  nodeId: string;
  /** Its named local volumes, but for the unfinished copies and the left-over originals of moves. */
  volumes: string[];
  /** Its named volumes whose data is elsewhere: NFS, CIFS, a plugin's. */
  networked?: { name: string; driver: string }[];
  /** The volumes that a stack or a Compose project made. */
  madeBy?: { name: string; stack: string; isFromCompose?: boolean | undefined }[];
  /** What is at each path that a service binds. One that is left out is unknown. */
  paths: Record<string, PathKind>;
  /** What each path is on, where the agent has said. */
  storage?: Record<string, PathStorage>;
  /** Those that are known to have nothing in them. */
  emptyVolumes?: string[];
  emptyPaths?: string[];
}

/** While there is one, no task that mounts the volume runs on either node. */
export interface VolumeMove {
  volume: string;
  fromNodeId: string;
  toNodeId: string;
  /** Volumes that have to stay together are moved under one id, and all at once. */
  id: string;
  /** The name of the token that asked for it. */
  actor: string;
  /** Those that were stopped for it. */
  services: string[];
}

/** For a client that asks after the end. */
export interface EndedMove {
  view: MoveView;
  atMs: number;
}

/** A volume that has the right name and not the right data. No task that mounts that name may go to its node. */
export interface SetAside {
  volume: string;
  nodeId: string;
  /** What a move left where it began, which is the user's to remove, or a copy that no move has finished. */
  what: 'original' | 'copy';
  /** It is not where a move began but where one ended, and was given up since. It is kept like an original. */
  isSuperseded?: boolean;
  /** After a restore, it can't be told whether this or the volume on that node (by name) is newer. The user chooses. */
  rival?: string;
  /** The id of the move that made the copy, which is its label too. */
  copyId?: string;
  /** The copy was in a store that was put back, so its move may have ended since. */
  predatesRestore?: boolean;
  sinceMs: number;
}

/** The mark that a volume has on its node, or is about to be given. It outlives the volume. */
export interface MarkRecord {
  volume: string;
  nodeId: string;
  mark: MoveMark;
  /** The node has yet to be told. */
  isPending?: boolean;
}

export interface VolumeRecords {
  volumeMark: MarkRecord;
  stock: Inventory;
  volumeMove: VolumeMove;
  setAside: SetAside;
  endedMove: EndedMove;
}

export function setAsideKey({ nodeId, volume }: Pick<SetAside, 'nodeId' | 'volume'>): string {
  return `${nodeId}/${volume}`;
}

export class VolumeState {
  readonly tables: { [K in keyof VolumeRecords]: Table<K> };
  /** By node id, and then by volume. */
  readonly setAsideByNode = new Groups<SetAside>();
  /** Rises with each change to any stock, for those who index it in their own way. */
  inventoryVersion = 0;

  constructor(journal: Change[]) {
    this.tables = {
      stock: new Table(
        'stock',
        journal,
        ({ nodeId }) => nodeId,
        () => this.inventoryVersion++,
      ),
      volumeMove: new Table('volumeMove', journal, ({ volume }) => volume),
      volumeMark: new Table('volumeMark', journal, setAsideKey),
      endedMove: new Table('endedMove', journal, ({ view }) => view.id),
      setAside: new Table('setAside', journal, setAsideKey, (before, after) =>
        this.setAsideByNode.move((after ?? before)?.volume ?? '', after, before?.nodeId, after?.nodeId),
      ),
    };
  }
}
