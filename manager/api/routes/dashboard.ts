import { z } from 'zod';
import { PAGE_FILES, PAGE_HEADERS } from '../../../shared/api/dashboard.ts';
import { OverviewLine } from '../../../shared/api/overview.ts';
import { VERSION } from '../../../shared/util/version.ts';
import { sendOverview } from '../../dashboard/overview.ts';
import { pageFile } from '../../dashboard/page.ts';
import { ANYONE, type Api, type ApiParts, READ } from '../context.ts';
import { streamLines } from '../lines.ts';

/** For one token. A page holds one, and only while it is visible. */
export const MAX_OVERVIEW_STREAMS = 16;

export function dashboardRoutes(api: Api, parts: ApiParts): void {
  for (const [path, { name, type }] of Object.entries(PAGE_FILES)) {
    api.get(path, { config: ANYONE, schema: { hide: true } }, async (_, reply) => {
      const content = await pageFile(name);
      return reply.headers(PAGE_HEADERS).type(type).send(content);
    });
  }

  api.get(
    '/v1/overview',
    {
      config: { ...READ, streams: { what: 'streams of the overview', limit: MAX_OVERVIEW_STREAMS } },
      schema: {
        summary: 'Nodes, services and tasks in brief, and then what changes, one JSON value a line',
        querystring: z.object({ follow: z.stringbool().optional() }),
        produces: ['application/x-ndjson'],
        response: { 200: OverviewLine },
      },
    },
    ({ query: { follow = false }, token, raw }, reply) => {
      const session = { token: token.name, kind: token.kind, version: VERSION };
      const cutOff = (): void => void raw.socket.destroy();
      return streamLines(parts, reply, (writer) => sendOverview(parts, writer, { session, follow, cutOff }));
    },
  );
}
