/** Where an etcd is, and how to get in. */
export interface EtcdOptions {
  /** `HOST:PORT` of each member. */
  endpoints: string[];
  /** What all of the cluster's keys start with. It ends in a slash. */
  prefix: string;
  /** Left out: plain text. With no `ca`, the host's own authorities are trusted. */
  tls?: { ca?: Buffer | undefined; cert?: Buffer | undefined; key?: Buffer | undefined } | undefined;
  login?: { username: string; password: string } | undefined;
  /** How long a leader may be silent before another takes over. */
  leaderTimeoutMs?: number | undefined;
  /** Left out: it does. */
  compacts?: boolean | undefined;
}
