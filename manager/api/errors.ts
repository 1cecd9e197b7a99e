import {
  InputError,
  messageOf,
  REFUSAL_STATUS,
  Refusal,
  UNCONFIRMED_STATUS,
  Unconfirmed,
} from '../../shared/util/errors.ts';
import { DecisionError } from '../core/quarantine.ts';

export interface Failure {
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

/** The path of a key that parsing dropped, which is one that this release doesn't know. */
export function droppedKey(sent: unknown, parsed: unknown): string | undefined {
  if (typeof sent !== 'object' || sent === null || typeof parsed !== 'object' || parsed === null) return undefined;
  for (const [key, value] of Object.entries(sent)) {
    if (!Object.hasOwn(parsed, key)) return `/${key}`;
    const deeper = droppedKey(value, (parsed as Record<string, unknown>)[key]);
    if (deeper) return `/${key}${deeper}`;
  }
  return undefined;
}
