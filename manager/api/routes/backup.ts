import { RestoreStatus } from '../../../shared/api/restore.ts';
import { takeContent } from '../../workers/backup/content.ts';
import { type Api, type ApiParts, READ } from '../context.ts';

export function backupRoutes(api: Api, parts: ApiParts): void {
  const { loop } = parts;
  const { restoration } = parts.dispatcher;

  api.get(
    '/v1/backup',
    { schema: { summary: "The cluster's state and keys, not yet encrypted", produces: ['application/gzip'] } },
    async ({ token }, reply) => {
      const content = await takeContent(parts);
      // A manager that has lost its store can note nothing, and that is when a backup is needed most.
      loop.post((tx) => tx.emit({ type: 'backup.taken', message: 'a backup was taken', actor: token.name }));
      return reply.type('application/gzip').send(content);
    },
  );

  api.get(
    '/v1/restore',
    { config: READ, schema: { summary: 'Compare the nodes with a restored backup', response: { 200: RestoreStatus } } },
    async () => {
      await restoration.refresh();
      return loop.read(() => restoration.status());
    },
  );

  api.post(
    '/v1/restore/confirm',
    {
      config: { whileRestoring: true },
      schema: { summary: 'Make the nodes as the restored backup has them', response: { 200: RestoreStatus } },
    },
    async ({ token }) => {
      await restoration.refresh();
      return loop.submit((tx) => {
        const status = restoration.status();
        restoration.confirm(tx, token.name);
        return status;
      });
    },
  );
}
