import type { z } from 'zod';

const FIRST_ONLY: z.core.ParseContextInternal<z.core.$ZodIssue> = { abortEarly: true };

/** For what comes over the network. Describing every fault of a long, wrong list takes hundreds of times its size. */
export function parseToFirstFault<Value>(schema: z.ZodType<Value>, value: unknown): z.ZodSafeParseResult<Value> {
  return schema.safeParse(value, FIRST_ONLY);
}
