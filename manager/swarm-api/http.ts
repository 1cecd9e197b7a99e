import type { ServerResponse } from 'node:http';

/** docs/swarm-api.md states each of these. */
export const SWARM_LIMITS = {
  connections: 256,
  /** A request's line and headers, and so its filters. It leaves room for a standby to pass it on. */
  requestBytes: 15 * 1024,
  filterValues: 1000,
  /** The values of a network's `name` and `id` and of a container's `name`, which are regular expressions. */
  patterns: 20,
  patternLength: 256,
  eventStreams: 64,
  /** As many as Docker keeps. */
  keptEvents: 256,
  /** For a reader of events that has stopped reading. */
  unreadBytes: 1024 * 1024,
};

/** Where a leader answers for its standbys' sockets. */
export const RELAY_PATH = '/v1/swarm';
/** What was asked there. As a path, it could lead the standby's admin token to another route. */
export const URL_HEADER = 'berth-url';
/** The standby's machine, which is what `self` is to whoever asks there. */
export const HOSTNAME_HEADER = 'berth-hostname';
/** The `User-Agent` of whoever asks there. */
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

/** Once a list has begun, only a broken connection keeps its reader from taking a part of it for the whole. */
export function sendError(response: ServerResponse, status: number, message: string): void {
  if (response.headersSent) response.destroy();
  else sendJson(response, status, { message });
}
