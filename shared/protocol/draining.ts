import { z } from 'zod';
import type { Call } from './call.ts';

/** Each costs a node a look at its connections. A larger batch pays the whole wait, once for all of them. */
export const MAX_QUIET_ADDRESSES = 8;

/**
 * Asked of a node that has taken these tasks out of its rules and names. True once nothing on it, or passing through
 * it, can have a request under way to one of them. False if it can't tell.
 */
export const AWAIT_QUIET: Call<{ addresses: string[] }, boolean> = {
  name: 'await-quiet',
  since: '0.6.0',
  params: z.object({ addresses: z.array(z.ipv4()).max(MAX_QUIET_ADDRESSES) }),
  result: z.boolean(),
};
