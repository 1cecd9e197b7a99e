// Watching the cluster: events, logs, the overview, usage, metrics, health, notifications and `berth doctor`.
import type { Health } from '../../../shared/api/managers.ts';
import { VERSION } from '../../../shared/util/version.ts';
import { sendOverview } from '../../dashboard/overview.ts';
import { diagnose } from '../../workers/doctor/index.ts';
import { AUDIT_TRAIL, EVENT_LOG, sendEvents } from '../../workers/events.ts';
import { openLogs } from '../../workers/logs/reader.ts';
import type { ApiParts, Handlers } from '../context.ts';

type Parts = Pick<
  ApiParts,
  'state' | 'loop' | 'dispatcher' | 'clock' | 'stopping' | 'peers' | 'usage' | 'metrics' | 'notifier' | 'examineStore'
>;

/** With `?leader` in the URL a healthy standby answers 503 too, so that a load balancer sends requests to the leader. */
export function healthStatusCode({ status, role }: Health, url = ''): 200 | 503 {
  const wantsLeader = new URLSearchParams(url.split('?')[1]).has('leader');
  return status === 'ok' && (role === 'leader' || !wantsLeader) ? 200 : 503;
}

export function monitoringRoutes(parts: Parts) {
  const { loop, peers, usage, metrics, notifier } = parts;

  return {
    'GET /v1/events': ({ query }) => sendEvents(loop, EVENT_LOG, query),

    'GET /v1/audit': ({ query }) => sendEvents(loop, AUDIT_TRAIL, query),

    'GET /v1/logs': ({ query: { of, follow = false, tail, sinceMs, filter } }) =>
      openLogs(parts, of, { follow, tail, sinceMs, filter }),

    'GET /v1/overview': ({ query: { follow = false }, token, raw }) => {
      const session = { token: token.name, kind: token.kind, version: VERSION };
      return (writer) => sendOverview(parts, writer, { session, follow, cutOff: () => raw.socket.destroy() });
    },

    'GET /v1/usage': () => usage.read(),

    'GET /v1/stats': ({ query }) => usage.readTasks(query),
    'GET /v1/notifications': () => notifier.list(),
    'POST /v1/notifications': ({ body, token }) => notifier.add(body, token.name),
    'POST /v1/notifications/:name/test': ({ params, token }) => notifier.test(params.name, token.name),
    'DELETE /v1/notifications/:name': ({ params, token }) => notifier.remove(params.name, token.name),
    'GET /metrics': async (_request, reply) => {
      const [hosts, tasks] = await Promise.all([usage.read(), usage.readTasks({})]);
      const { contentType, text } = await (await metrics()).scrape(hosts, tasks);
      return reply.type(contentType).send(text);
    },

    'GET /health': ({ raw }, reply) => {
      const health: Health = { status: loop.isSaving ? 'ok' : 'failing', role: 'leader' };
      reply.status(healthStatusCode(health, raw.url));
      return health;
    },

    'POST /v1/doctor': () => diagnose({ ...parts, advertised: peers.advertised }),
  } satisfies Partial<Handlers>;
}
