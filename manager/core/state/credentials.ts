import type { Change } from './records.ts';

/** A token or a node is gone, or a node has another secret. */
export function endsCredential({ before, after }: Extract<Change, { kind: 'token' | 'node' }>): boolean {
  return !after || (before !== undefined && before.secretHash !== after.secretHash);
}
