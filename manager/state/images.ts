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

export interface ImageRecords {
  login: Login;
  imageLookups: ImageLookups;
}

export function loginKey({ stack, registry }: Pick<Login, 'stack' | 'registry'>): string {
  return `${stack}/${registry}`;
}

export class ImageState {
  readonly logins: Table<'login'>;
  readonly lookups: Table<'imageLookups'>;
  readonly tables: { [K in keyof ImageRecords]: Table<K> };
  /** By registry. */
  readonly loginsByStack = new Groups<Login>();

  constructor(journal: Change[]) {
    this.logins = new Table('login', journal, loginKey, (before, after) => {
      const login = after ?? before;
      if (login) this.loginsByStack.move(login.registry, after, before?.stack, after?.stack);
    });
    this.lookups = new Table('imageLookups', journal, ({ stack }) => stack);
    this.tables = { login: this.logins, imageLookups: this.lookups };
  }
}
