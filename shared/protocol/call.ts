import type { z } from 'zod';

/** A remote procedure call from a manager to one agent. As in the rest of the protocol, fields may only be added. */
export interface Call<Params, Result> {
  name: string;
  /** The first agent version that answers the call, from `SINCE` in gates.ts. */
  since: string;
  params: z.ZodType<Params>;
  result: z.ZodType<Result>;
}
