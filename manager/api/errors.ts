// How an error is answered.

import { STATUS_CODES } from 'node:http';
import type { Duplex } from 'node:stream';
import {
  InputError,
  messageOf,
  REFUSAL_STATUS,
  Refusal,
  UNCONFIRMED_STATUS,
  Unconfirmed,
} from '../../shared/util/errors.ts';
import { DecisionError } from '../core/quarantine.ts';

/** An HTTP status, and the body that goes with it. */
interface Failure {
  status: number;
  code: string;
  message: string;
  risks?: string[];
}

export function failureOf(error: unknown): Failure {
  if (error instanceof Refusal) return { status: REFUSAL_STATUS[error.code], code: error.code, message: error.message };
  if (error instanceof Unconfirmed)
    return { status: UNCONFIRMED_STATUS, code: 'unconfirmed', message: error.message, risks: error.risks };
  if (error instanceof InputError) return { status: 400, code: 'invalid', message: error.message };
  if (error instanceof DecisionError) return { status: 500, code: 'internal', message: error.message };
  // Fastify's own refusals: a body that is too large, not JSON, and the like.
  const { statusCode = 500 } = error as { statusCode?: number };
  if (statusCode < 500) return { status: statusCode, code: 'invalid', message: messageOf(error) };
  return { status: 500, code: 'internal', message: 'the manager failed; its log has the cause' };
}

/** Answers a request for a WebSocket as a route would answer this error. Node gives only the raw stream for that. */
export function refuseUpgrade(stream: Duplex, error: unknown): void {
  const { status, ...failure } = failureOf(error);
  const body = JSON.stringify(failure);
  const headers = `Connection: close\r\nContent-Type: application/json\r\nContent-Length: ${Buffer.byteLength(body)}`;
  stream.on('error', () => stream.destroy());
  stream.end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n${headers}\r\n\r\n${body}`, () => stream.destroy());
}
