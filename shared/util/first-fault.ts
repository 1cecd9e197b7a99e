import type { z } from 'zod';

const FIRST_ONLY: z.core.ParseContextInternal<z.core.$ZodIssue> = { abortEarly: true };

/**
 * Validates network input and stops at the first error. Describing every error in a long list takes hundreds of times
 * its size.
 */
export function parseToFirstFault<Value>(schema: z.ZodType<Value>, value: unknown): z.ZodSafeParseResult<Value> {
  return schema.safeParse(value, FIRST_ONLY);
}
