// The Berth program itself: for machines that join, and for upgrades.
import { Readable } from 'node:stream';
import { pack } from '../../../shared/program/archive.ts';
import { PROGRAM_ROOT, programFiles } from '../../../shared/program/files.ts';
import { joinScript } from '../../workers/join-command.ts';
import type { ApiParts, Handlers } from '../context.ts';

const GZIP = 'application/gzip';

export function programRoutes({ upgrader }: Pick<ApiParts, 'upgrader'>) {
  return {
    'GET /v1/join.sh': async (_request, reply) => reply.type('text/plain').send(await joinScript()),

    'GET /v1/join/program': async (_request, reply) => {
      const files = await programFiles(PROGRAM_ROOT);
      return reply.type(GZIP).send(pack(PROGRAM_ROOT, files));
    },

    'GET /v1/upgrade': () => upgrader.view(),

    // Destroying the request would take the answer with it, and the sender would never learn the cause.
    'PUT /v1/upgrade': ({ raw, query, token }) =>
      upgrader
        .begin(Readable.from(raw.iterator({ destroyOnReturn: false })), query.startTimeoutMs, token.name)
        .finally(() => raw.resume()),

    'POST /v1/upgrade': ({ query, token }) => upgrader.begin(undefined, query.startTimeoutMs, token.name),

    'GET /v1/upgrade/program': async (_request, reply) =>
      upgrader.program().then((body) => reply.type(GZIP).send(body)),

    'GET /v1/node/program': async (_request, reply) => upgrader.program().then((body) => reply.type(GZIP).send(body)),
  } satisfies Partial<Handlers>;
}
