import type { ShippedImage } from '../../../shared/model/image.ts';
import type { Change } from './records.ts';
import { MultiMap, Table } from './table.ts';

// The stored records about images: registry logins, digest look-ups, and the images that services are pinned to.

/** One stack's login to one registry. */
export interface Login {
  stack: string;
  registry: string;
  sealed: string;
}

/**
 * For a stack's images whose `pull_policy` is a period: when a deploy last asked the registry for each one's digest.
 */
export interface ImageLookups {
  stack: string;
  atMs: Record<string, number>;
}

/** The exact image that a tag is pinned to: a registry's image by its digest, or an image that the manager ships. */
export type PinnedImage =
  | { digest: string; platforms?: string[] | undefined; shipped?: undefined }
  | { shipped: ShippedImage[]; digest?: undefined };

/** The image that a service ran when it was removed. It is consulted if the service is deployed again. */
export interface LastImage {
  service: string;
  /** The image's name, as written in the Compose file. */
  image: string;
  pinned: PinnedImage;
  /** The named volumes and the paths that the service wrote to. */
  data: string[];
  removedAtMs: number;
}

/** The build source that a service's shipped images came from. It is kept as long as the service or its `LastImage`. */
export interface BuildSource {
  service: string;
  sourceHash: string;
  ids: string[];
}

/** What a registry last said about a tag. If it could not be asked, the rest is from the check before. */
export interface ImageCheck {
  /** As `fullName` spells it. */
  image: string;
  atMs: number;
  digest?: string | undefined;
  newer?: NewerTags | undefined;
  error?: string | undefined;
}

/** What `auto_update` has done to a service. It outlives the service, as the service's data does. */
export interface AutoUpdates {
  service: string;
  /** The image in the Compose file, and the newer tags that the service has been moved to since. */
  written: string;
  movedTo: string[];
  /** The digests that have been tried, oldest first. None is tried twice. */
  tried: string[];
}

export interface ImageRecords {
  imageCheck: ImageCheck;
  autoUpdates: AutoUpdates;
  buildSource: BuildSource;
  lastImage: LastImage;
  login: Login;
  imageLookups: ImageLookups;
}

export function loginKey({ stack, registry }: Pick<Login, 'stack' | 'registry'>): string {
  return `${stack}/${registry}`;
}

/** The tables of image records, and their indexes. */
export class ImageState {
  readonly logins: Table<'login'>;
  readonly lookups: Table<'imageLookups'>;
  readonly last: Table<'lastImage'>;
  readonly sources: Table<'buildSource'>;
  readonly checks: Table<'imageCheck'>;
  readonly autoUpdates: Table<'autoUpdates'>;
  readonly tables: { [K in keyof ImageRecords]: Table<K> };
  /** By stack, and then by registry. */
  readonly loginsByStack = new MultiMap<Login>();

  constructor(journal: Change[]) {
    this.logins = new Table('login', journal, loginKey, (before, after) => {
      const login = after ?? before;
      if (login) this.loginsByStack.move(login.registry, after, before?.stack, after?.stack);
    });
    this.lookups = new Table('imageLookups', journal, ({ stack }) => stack);
    this.last = new Table('lastImage', journal, ({ service }) => service);
    this.sources = new Table('buildSource', journal, ({ service }) => service);
    this.checks = new Table('imageCheck', journal, ({ image }) => image);
    this.autoUpdates = new Table('autoUpdates', journal, ({ service }) => service);
    this.tables = {
      imageCheck: this.checks,
      autoUpdates: this.autoUpdates,
      buildSource: this.sources,
      login: this.logins,
      imageLookups: this.lookups,
      lastImage: this.last,
    };
  }
}

/** The newest tags that keep the minor version, that keep the major version, and of all. */
export interface NewerTags {
  patch?: string | undefined;
  minor?: string | undefined;
  major?: string | undefined;
}
