import { z } from 'zod';
import { MANAGER_JOIN_PATH, ManagerKeys, ManagerView } from '../../../shared/api/managers.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { didYouMean } from '../../../shared/util/suggest.ts';
import { readKeys } from '../../cluster/pki/keys.ts';
import { type Api, type ApiParts, READ } from '../context.ts';

export function managerRoutes(api: Api, { loop, peers, folder }: ApiParts): void {
  api.get(
    '/v1/managers',
    { config: READ, schema: { summary: 'List managers', response: { 200: z.array(ManagerView) } } },
    async () => peers.list(),
  );

  api.post(
    MANAGER_JOIN_PATH,
    {
      config: { access: 'join-manager', whileRestoring: true },
      schema: { summary: "Get the cluster's keys, with a manager token", response: { 200: ManagerKeys } },
    },
    async ({ token, ip }) => {
      if (!peers.forget) throw new Refusal('conflict', 'this cluster is on LMDB; standbys need it restored into etcd');
      const message = `a manager at ${ip.replace(/^::ffff:/, '')} was given the cluster's keys`;
      await loop.submit((tx) => tx.emit({ type: 'manager.joined', message, actor: token.name }));
      return readKeys(folder);
    },
  );

  api.delete(
    '/v1/managers/:address',
    {
      schema: {
        summary: 'Stop telling clients of a manager that is gone',
        params: z.object({ address: z.string() }),
        response: { 200: ManagerView },
      },
    },
    async ({ params: { address }, token }) => {
      const manager = peers.list().find(({ addresses }) => addresses.includes(address));
      if (!manager)
        throw new Refusal('not-found', `there is no manager at ${address}${didYouMean(address, peers.addresses)}`);
      if (manager.role !== 'down') throw new Refusal('conflict', `the manager at ${address} is running; stop it first`);
      const message = `the manager at ${address} was removed`;
      await loop.submit((tx) => tx.emit({ type: 'manager.removed', message, actor: token.name }));
      await peers.forget?.(manager);
      return manager;
    },
  );
}
