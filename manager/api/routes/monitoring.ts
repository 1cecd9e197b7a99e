import { z } from 'zod';
import { NodeUsage } from '../../../shared/protocol/usage.ts';
import type { Metrics } from '../../workers/metrics/metrics.ts';
import { UsageReader } from '../../workers/usage.ts';
import { ANYONE, type Api, type ApiParts, READ } from '../context.ts';
import { HEALTH_PATH, Health, statusCodeOf } from '../health.ts';

export function monitoringRoutes(api: Api, parts: ApiParts): void {
  const usage = new UsageReader(parts);
  let metrics: Promise<Metrics> | undefined;

  api.get(
    '/v1/usage',
    { config: READ, schema: { summary: 'What each host uses now', response: { 200: z.array(NodeUsage) } } },
    () => usage.read(),
  );

  api.get(
    '/metrics',
    { config: READ, schema: { summary: 'Metrics for Prometheus', produces: ['text/plain'] } },
    async (_request, reply) => {
      metrics ??= import('../../workers/metrics/metrics.ts').then(({ Metrics }) => new Metrics(parts.loop));
      const { contentType, text } = await (await metrics).scrape(await usage.read());
      return reply.type(contentType).send(text);
    },
  );

  api.get(
    HEALTH_PATH,
    {
      config: ANYONE,
      schema: { summary: 'Whether this manager works', security: [], response: { 200: Health, 503: Health } },
    },
    async (request, reply) => {
      const health: Health = { status: parts.loop.isSaving ? 'ok' : 'failing', role: 'leader' };
      return reply.status(statusCodeOf(health, request.url)).send(health);
    },
  );
}
