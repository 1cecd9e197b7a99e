// What clients may cost the manager, and the means of counting it.
import type { RouteKey } from '../../../shared/api/routes.ts';
import type { Cancel } from '../../../shared/util/clock.ts';

const MIB = 1024 * 1024;

/** docs/reference/limits.md states each of these. */
export const LIMITS = {
  bodyBytes: 8 * MIB,
  joinBodyBytes: MIB,
  jsonDepth: 64,
  /** Parsed, `[{},{},…]` takes twenty times its size, so a limit on bytes is not enough. */
  jsonValues: 250_000,
  /**
   * A body or an answer up to this size counts towards neither limit below, so large ones never hold up `scale` or
   * `ls`.
   */
  smallBytes: 16 * 1024,
  /** Large bodies being received, for each kind of credential, so that no other kind can use up the admins' share. */
  bodiesBytes: 16 * MIB,
  /** Large answers that one credential has yet to read. */
  unreadAnswersBytes: 16 * MIB,

  /** Connections that have shown no credential yet. */
  anonymousConnections: 2000,
  anonymousPerAddress: 1000,
  /** Enough for the most nodes that a cluster takes, and for what they fetch. */
  connections: 30_000,
  connectionsPerCredential: 1000,
  /** Requests that are open at once on one connection. */
  pipelined: 4,
  agentSockets: 8,
  eventStreams: 64,
  logStreams: 32,
  execStreams: 128,
  programDownloads: 64,

  /** How long a connection may stay open without showing a credential. */
  anonymousMs: 15_000,
  headersMs: 15_000,
  bodyMs: 60_000,
  /** A limit on silence and not on the whole request, since an image or a volume can take hours to send. */
  silenceMs: 300_000,

  failedLogins: 20,
  failedLoginsMs: 60_000,
  failedLoginAddresses: 10_000,
};

/** For one token. A dashboard page holds one stream, and only while it is visible. */
export const MAX_OVERVIEW_STREAMS = 16;

/** Where a route differs from the general limits. */
export interface RouteLimits {
  bodyLimit?: number;
  /** How many of these requests one token may have open. Routes with the same `what` share the count. */
  streams?: { what: string; limit: number };
  /** The request is still answered if it revokes the token that it came with. */
  mayEndItsToken?: boolean;
}

export function routeLimits(key: RouteKey): RouteLimits {
  switch (key) {
    case 'POST /v1/join':
      return { bodyLimit: LIMITS.joinBodyBytes };
    case 'GET /v1/events':
    case 'GET /v1/audit':
      return { streams: { what: 'streams of events', limit: LIMITS.eventStreams } };
    case 'GET /v1/logs':
      return { streams: { what: 'streams of logs', limit: LIMITS.logStreams } };
    case 'GET /v1/overview':
      return { streams: { what: 'streams of the overview', limit: MAX_OVERVIEW_STREAMS } };
    case 'GET /v1/join/program':
    case 'GET /v1/upgrade/program':
    case 'GET /v1/node/program':
      return { streams: { what: 'downloads of the program', limit: LIMITS.programDownloads } };
    case 'DELETE /v1/tokens/:name':
      return { mayEndItsToken: true };
    default:
      return {};
  }
}

/** Counts how much of something each key holds now. A key that holds nothing takes no memory. */
export class Quota {
  private readonly amounts = new Map<string, number>();

  of(key: string): number {
    return this.amounts.get(key) ?? 0;
  }

  /** Returns a function that gives the amount back. Call it only once. */
  add(key: string, amount: number): Cancel {
    this.amounts.set(key, this.of(key) + amount);
    return () => {
      const left = this.of(key) - amount;
      if (left > 0) this.amounts.set(key, left);
      else this.amounts.delete(key);
    };
  }
}
