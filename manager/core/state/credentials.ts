import type { Change } from './records.ts';

/** Whether a change invalidates a credential: a token or a node was removed, or a node got a new secret. */
export function endsCredential({ before, after }: Extract<Change, { kind: 'token' | 'node' }>): boolean {
  return !after || (before !== undefined && before.secretHash !== after.secretHash);
}
