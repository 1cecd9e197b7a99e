import { z } from 'zod';
import type { Call } from './call.ts';
import { SINCE } from './gates.ts';

/**
 * Each address costs the node a scan of its connections. For a larger batch the manager waits out the full delay
 * instead.
 */
export const MAX_QUIET_ADDRESSES = 8;

/**
 * Asks a node that has stopped routing to these tasks to wait until their connections have drained. The answer is true
 * once no request to them can be under way on or through the node, and false if the node can't tell.
 */
export const AWAIT_QUIET: Call<{ addresses: string[] }, boolean> = {
  name: 'await-quiet',
  since: SINCE.connectionDraining,
  params: z.object({ addresses: z.array(z.ipv4()).max(MAX_QUIET_ADDRESSES) }),
  result: z.boolean(),
};
