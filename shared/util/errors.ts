import type { z } from 'zod';
/** Something wrong with what a user typed or wrote. It has changed nothing; the CLI exits 2 and the API answers 400. */
export class InputError extends Error {}

/** The HTTP status for an `Unconfirmed` change. */
export const UNCONFIRMED_STATUS = 428;

/** A change that puts data at risk, and was not forced. Each risk is a sentence for the user. */
export class Unconfirmed extends InputError {
  readonly risks: string[];

  constructor(risks: string[]) {
    const list = risks.map((risk) => `  - ${risk}`);
    super(['nothing was changed, since this puts data at risk:', ...list, 'Add --force to do it anyway.'].join('\n'));
    this.risks = risks;
  }
}

export type RefusalCode = 'unauthorized' | 'forbidden' | 'not-found' | 'conflict' | 'unavailable';

/** A well-formed request that the cluster can't grant. The message is written for the user. */
export class Refusal extends Error {
  readonly code: RefusalCode;

  constructor(code: RefusalCode, message: string) {
    super(message);
    this.code = code;
  }
}

export const REFUSAL_STATUS: Record<RefusalCode, number> = {
  unauthorized: 401,
  forbidden: 403,
  'not-found': 404,
  conflict: 409,
  unavailable: 503,
};

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

const FIRST_ONLY: z.core.ParseContextInternal<z.core.$ZodIssue> = { abortEarly: true };

/**
 * Validates network input and stops at the first error. Describing every error in a long list takes hundreds of times
 * its size.
 */
export function parseToFirstFault<Value>(schema: z.ZodType<Value>, value: unknown): z.ZodSafeParseResult<Value> {
  return schema.safeParse(value, FIRST_ONLY);
}
