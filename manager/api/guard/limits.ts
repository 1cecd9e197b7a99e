const MIB = 1024 * 1024;

/** docs/reference/limits.md states each of these. */
export const LIMITS = {
  bodyBytes: 8 * MIB,
  joinBodyBytes: MIB,
  jsonDepth: 64,
  /** Parsed, `[{},{},…]` takes twenty times its size, so a limit on bytes is not enough. */
  jsonValues: 250_000,
  /** A body or an answer up to this size is not counted below, so that large ones never hold up `scale` or `ls`. */
  smallBytes: 16 * 1024,
  /** For each kind of credential, so that no other kind can use up the admins' share. */
  bodiesBytes: 16 * MIB,
  unreadAnswersBytes: 16 * MIB,

  /** Connections that have shown no credential yet. */
  strangers: 2000,
  strangersPerAddress: 1000,
  /** The most nodes that a cluster takes, and room for what they fetch. */
  connections: 30_000,
  connectionsPerCredential: 1000,
  pipelined: 4,
  agentSockets: 8,
  eventStreams: 64,
  logStreams: 32,
  execStreams: 128,

  strangerMs: 15_000,
  headersMs: 15_000,
  bodyMs: 60_000,
  /** On silence and not on the whole request, since an image or a volume can take hours to send. */
  silenceMs: 300_000,

  failedLogins: 20,
  failedLoginsMs: 60_000,
  failedLoginAddresses: 10_000,
};
