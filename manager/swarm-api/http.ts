import type { ServerResponse } from 'node:http';

/** The manual states each of these limits. */
export const SWARM_LIMITS = {
  connections: 256,
  /**
   * The size of a request's line and headers, including its filters. It leaves room for a standby to relay the request.
   */
  requestBytes: 15 * 1024,
  filterValues: 1000,
  /**
   * How many regular expressions a filter may have. They are used for a network's `name` and `id`, and a container's
   * `name`.
   */
  patterns: 20,
  patternLength: 256,
  eventStreams: 64,
  /** As many as Docker keeps. */
  keptEvents: 256,
  /** A stream of events is closed when its client leaves this much unread. */
  unreadBytes: 1024 * 1024,
};

/** The route on which the leader answers requests that came to a standby's socket. */
export const RELAY_PATH = '/v1/swarm';
/**
 * The URL that the client asked for. It travels as a header, since as a path it could lead the standby's admin token to
 * another route.
 */
export const URL_HEADER = 'berth-url';
/** The standby's hostname, which is what `self` means to a client of its socket. */
export const HOSTNAME_HEADER = 'berth-hostname';
/** The client's `User-Agent`. */
export const CLIENT_HEADER = 'berth-client';

/** An error as Docker's API gives it. */
export class DockerError extends Error {
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

export function sendJson(response: ServerResponse, status: number, body: unknown): void {
  const text = `${JSON.stringify(body)}\n`;
  response.writeHead(status, { 'Content-Type': 'application/json', 'Content-Length': Buffer.byteLength(text) });
  response.end(text);
}

/**
 * Once a list has begun, the connection is broken instead, so that the client doesn't take a partial list for the
 * whole.
 */
export function sendError(response: ServerResponse, status: number, message: string): void {
  if (response.headersSent) response.destroy();
  else sendJson(response, status, { message });
}
