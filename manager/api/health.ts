import { z } from 'zod';

export const HEALTH_PATH = '/health';

export const Health = z.object({ status: z.enum(['ok', 'failing']), role: z.enum(['leader', 'standby']) });
export type Health = z.infer<typeof Health>;

/** Anyone may ask, so the answer gives no cause. With `?leader`, a standby fails too: that is for a load balancer. */
export function statusCodeOf({ status, role }: Health, url = ''): 200 | 503 {
  const wantsLeader = new URLSearchParams(url.split('?')[1]).has('leader');
  return status === 'ok' && (role === 'leader' || !wantsLeader) ? 200 : 503;
}
