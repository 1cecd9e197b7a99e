import type { Change } from '../state/records.ts';
import type { Transaction } from '../state/transaction.ts';
import { followHomes } from './homes.ts';
import { dropUnnamedVersions } from './versions.ts';

export function followFiles({ state }: Transaction, changes: Change[]): void {
  dropUnnamedVersions(state, changes);
  followHomes(state, changes);
}
