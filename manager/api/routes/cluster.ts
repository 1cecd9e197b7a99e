// The cluster itself, and its managers.
import { Refusal } from '../../../shared/util/errors.ts';
import { didYouMean } from '../../../shared/util/suggest.ts';
import { VERSION } from '../../../shared/util/version.ts';
import type { ApiParts, Handlers } from '../context.ts';

type Parts = Pick<ApiParts, 'loop' | 'peers' | 'readKeys' | 'takeBackup'>;

export function clusterRoutes({ loop, peers, readKeys, takeBackup }: Parts) {
  let openApi: Promise<object> | undefined;

  return {
    'GET /v1/cluster': () =>
      loop.read(({ cluster: { id, epoch } }) => ({ id, version: VERSION, epoch, managers: peers.addresses })),

    'GET /v1/openapi.json': () => {
      // The libraries that make the document are large, so they are loaded only when it is asked for.
      openApi ??= import('../openapi.ts').then(({ describeRoutes }) => describeRoutes());
      return openApi;
    },

    'GET /v1/backup': async ({ token }, reply) => {
      const content = await takeBackup();
      // Not awaited: a manager that has lost its store can record nothing, and that is when a backup is needed most.
      loop.post((tx) => tx.emit({ type: 'backup.taken', message: 'a backup was taken', actor: token.name }));
      return reply.type('application/gzip').send(content);
    },

    'GET /v1/managers': () => peers.list(),

    'POST /v1/managers/join': async ({ token, ip }) => {
      if (!peers.allowsStandbys)
        throw new Refusal('conflict', 'this cluster is on LMDB; standbys need it restored into etcd');
      const message = `a manager at ${ip.replace(/^::ffff:/, '')} was given the cluster's keys`;
      await loop.submit((tx) => tx.emit({ type: 'manager.joined', message, actor: token.name }));
      return readKeys();
    },

    'DELETE /v1/managers/:address': async ({ params: { address }, token }) => {
      const manager = peers.list().find(({ addresses }) => addresses.includes(address));
      if (!manager)
        throw new Refusal('not-found', `there is no manager at ${address}${didYouMean(address, peers.addresses)}`);
      if (manager.role !== 'down') throw new Refusal('conflict', `the manager at ${address} is running; stop it first`);
      const message = `the manager at ${address} was removed`;
      await loop.submit((tx) => tx.emit({ type: 'manager.removed', message, actor: token.name }));
      await peers.forget(manager);
      return manager;
    },
  } satisfies Partial<Handlers>;
}
