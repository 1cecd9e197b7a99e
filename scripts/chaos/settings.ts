export interface Settings {
  seed: number;
  store: 'etcd' | 'lmdb';
  /** Of the faults, without the set-up and the checks. */
  durationMs: number;
  kills: number;
  measurements: number;
  /** For logs and scratch files. */
  folder: string;
}
