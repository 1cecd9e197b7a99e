import type { ObjectKind } from '../../../shared/model/secrets.ts';
import type { ProjectSource } from '../../../shared/model/spec.ts';
import type { Change } from './records.ts';
import { MultiMap, Table } from './table.ts';

// The stored records about secrets, configs, and the files of Compose projects.

/** A piece of one version of a secret, a config or a shipped bind. Content is cut up so that no record is large. */
export interface Piece {
  version: string;
  index: number;
  /** How many pieces the version has. */
  count: number;
  sealed: string;
}

/** A secret or config that a user created by name, as with `berth secret create`. */
export interface NamedObject {
  kind: ObjectKind;
  name: string;
  version: string;
  createdAtMs: number;
  updatedAtMs: number;
}

/**
 * The node on which a service last wrote to its project's folder. It outlives the service. Its stored kind is `home`.
 */
export interface Home {
  service: string;
  nodeId: string;
  /** The source of each writable bind, by its target. */
  paths: Record<string, string>;
}

/** The Compose files that a stack was last deployed from. */
export interface StackSource {
  stack: string;
  source: ProjectSource;
}

export interface FileRecords {
  source: StackSource;
  piece: Piece;
  object: NamedObject;
  home: Home;
}

export const pieceKey = ({ version, index }: Piece): string => `${version}/${index}`;

/** The tables of records about secrets, configs and project files, and their indexes. */
export class FileState {
  readonly tables: { [K in keyof FileRecords]: Table<K> };
  readonly piecesByVersion = new MultiMap<Piece>();
  readonly homesByNode = new MultiMap<Home>();

  constructor(journal: Change[]) {
    this.tables = {
      piece: new Table('piece', journal, pieceKey, (before, after) => {
        const piece = after ?? before;
        if (piece) this.piecesByVersion.move(pieceKey(piece), after, before?.version, after?.version);
      }),
      source: new Table('source', journal, ({ stack }) => stack),
      object: new Table('object', journal, ({ kind, name }) => `${kind}/${name}`),
      home: new Table(
        'home',
        journal,
        ({ service }) => service,
        (before, after) =>
          this.homesByNode.move((after ?? before)?.service ?? '', after, before?.nodeId, after?.nodeId),
      ),
    };
  }

  object(kind: string, name: string): NamedObject | undefined {
    return this.tables.object.get(`${kind}/${name}`);
  }

  /** A version's pieces in order, or undefined if any is missing. */
  piecesOf(version: string): Piece[] | undefined {
    const pieces = [...this.piecesByVersion.of(version).values()].sort((a, b) => a.index - b.index);
    return pieces.length === pieces[0]?.count ? pieces : undefined;
  }
}
