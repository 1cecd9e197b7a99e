// What managers ask of the two nodes of a service that has a standby. shared/model/lease.ts explains the lease.
import { z } from 'zod';
import { Assignment } from '../model/task.ts';
import { Id } from '../model/values.ts';
import { callsOf } from './call.ts';
import { SINCE } from './gates.ts';

const call = callsOf('standby', SINCE.leases);

/** Replaces the leases that a standby's node renews, durably. The answer is about the lease `about`. */
export const GRANT_LEASES = call(
  'grant-leases',
  z.object({ ids: z.array(Id), about: Id.optional() }),
  z.object({ renewedMs: z.number(), runningMs: z.number() }),
);

/** Once the writer's node has answered, it stops the lease's tasks if the lease runs out. */
export const CHECK_LEASE = call('check-lease', z.object({ id: Id }), z.object({ reachesStandby: z.boolean() }));

/** Fetches the images of these tasks, and keeps them until a call with the same `key` names others. */
export const KEEP_IMAGES = call('keep-images', z.object({ key: Id, tasks: z.array(Assignment) }), z.object({}));
