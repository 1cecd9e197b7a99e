import type { z } from 'zod';

/** Something that a manager asks of one agent, and waits for. Like the rest of the protocol, its fields only grow. */
export interface Call<Params, Result> {
  name: string;
  /** The first agent version that answers it. */
  since: string;
  params: z.ZodType<Params>;
  result: z.ZodType<Result>;
}
