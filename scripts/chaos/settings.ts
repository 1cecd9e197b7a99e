/** The kinds of round that `--copies` has. In `cut` and `kill` the live host is lost, and the failover is automatic. */
export const ROUND_KINDS = ['restore', 'failover', 'cut', 'kill', 'drain', 'move'] as const;

export type RoundKind = (typeof ROUND_KINDS)[number];

export interface Settings {
  seed: number;
  store: 'etcd' | 'lmdb';
  /** Of the faults, without the set-up and the checks. */
  durationMs: number;
  kills: number;
  measurements: number;
  /** How many rounds of copies, and of which kinds. */
  copies: number;
  rounds: RoundKind[];
  /** For logs and scratch files. */
  folder: string;
}
