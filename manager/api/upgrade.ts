import { type IncomingMessage, STATUS_CODES } from 'node:http';
import type { Duplex } from 'node:stream';
import { failureOf } from './errors.ts';

/** Takes a request for a WebSocket, or throws the refusal. */
export type Upgrade = (request: IncomingMessage, stream: Duplex, head: Buffer) => void;

/** Answers a request for a WebSocket as a route would answer this error. */
export function refuseUpgrade(stream: Duplex, error: unknown): void {
  const { status, ...failure } = failureOf(error);
  const body = JSON.stringify(failure);
  const headers = `Connection: close\r\nContent-Type: application/json\r\nContent-Length: ${Buffer.byteLength(body)}`;
  stream.on('error', () => stream.destroy());
  stream.end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n${headers}\r\n\r\n${body}`, () => stream.destroy());
}
