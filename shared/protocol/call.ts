import type { z } from 'zod';

/** A remote procedure call from a manager to one agent. As in the rest of the protocol, fields may only be added. */
export interface Call<Params, Result> {
  name: string;
  /** The first agent version that answers the call, from `SINCE` in gates.ts. */
  since: string;
  params: z.ZodType<Params>;
  result: z.ZodType<Result>;
}

/** Returns a function that defines the calls named `FAMILY.NAME`, which agents answer from the version `since`. */
export function callsOf(family: string, since: string) {
  return <Params, Result>(
    name: string,
    params: z.ZodType<Params>,
    result: z.ZodType<Result>,
  ): Call<Params, Result> => ({ name: `${family}.${name}`, since, params, result });
}
