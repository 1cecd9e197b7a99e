import type { ShippedImage } from '../../../shared/model/image.ts';
import type { Change } from './records.ts';
import { Groups, Table } from './table.ts';

/** One stack's login to one registry. */
export interface Login {
  stack: string;
  registry: string;
  sealed: string;
}

/** When a deploy last had a digest from the registry, for each image whose `pull_policy` is a period. */
export interface ImageLookups {
  stack: string;
  atMs: Record<string, number>;
}

/** The one image that a tag is held to: a registry's by its digest, or one that the manager ships. */
export type PinnedImage =
  | { digest: string; platforms?: string[] | undefined; shipped?: undefined }
  | { shipped: ShippedImage[]; digest?: undefined };

/** The image that a service ran when it was removed, for when it is deployed again. */
export interface LastImage {
  service: string;
  /** As the file had it. */
  image: string;
  pinned: PinnedImage;
  /** The named volumes and the paths that the service wrote to. */
  data: string[];
  removedAtMs: number;
}

/** The source that a service's shipped images were deployed for. It lasts as long as the service or its `LastImage`. */
export interface BuildSource {
  service: string;
  sourceHash: string;
  ids: string[];
}

export interface ImageRecords {
  buildSource: BuildSource;
  lastImage: LastImage;
  login: Login;
  imageLookups: ImageLookups;
}

export function loginKey({ stack, registry }: Pick<Login, 'stack' | 'registry'>): string {
  return `${stack}/${registry}`;
}

export class ImageState {
  readonly logins: Table<'login'>;
  readonly lookups: Table<'imageLookups'>;
  readonly last: Table<'lastImage'>;
  readonly sources: Table<'buildSource'>;
  readonly tables: { [K in keyof ImageRecords]: Table<K> };
  /** By registry. */
  readonly loginsByStack = new Groups<Login>();

  constructor(journal: Change[]) {
    this.logins = new Table('login', journal, loginKey, (before, after) => {
      const login = after ?? before;
      if (login) this.loginsByStack.move(login.registry, after, before?.stack, after?.stack);
    });
    this.lookups = new Table('imageLookups', journal, ({ stack }) => stack);
    this.last = new Table('lastImage', journal, ({ service }) => service);
    this.sources = new Table('buildSource', journal, ({ service }) => service);
    this.tables = { buildSource: this.sources, login: this.logins, imageLookups: this.lookups, lastImage: this.last };
  }
}
