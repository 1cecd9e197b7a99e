import type { Api, ApiParts, BaseParts } from '../../../manager/api/context.ts';
import { backupRoutes } from '../../../manager/api/routes/backup.ts';
import { nodeRoutes } from '../../../manager/api/routes/nodes.ts';
import { releaseRoutes } from '../../../manager/api/routes/releases.ts';
import { stackRoutes } from '../../../manager/api/routes/stacks.ts';
import { volumeRoutes } from '../../../manager/api/routes/volumes.ts';
import { noticeOf } from '../../../manager/core/commands/restore/hold.ts';
import type { Found } from '../../../manager/core/images/pinning.ts';
import { InventoryWorker } from '../../../manager/workers/inventory/inventory.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import type { RunningManager } from '../manager.ts';

const TOKEN = { name: 'user' };

interface Route {
  options: { config?: { whileRestoring?: boolean } };
  handler(request: object, reply?: object): Promise<unknown>;
}

/** Calls a route by its method and pattern, as in `PUT /v1/stacks/:name`. */
export type ApiClient = <Answer>(route: string, request?: object, reply?: object) => Promise<Answer>;

/** The production routes and their workers, without HTTP, tokens and the store of shipped images. */
export function openApi(manager: RunningManager, lookUp: (image: string) => Found): ApiClient {
  const base = { ...manager, stopping: new AbortController().signal, guard: { tokenOf: () => TOKEN } };
  const parts = {
    ...base,
    stock: new InventoryWorker(base as unknown as BaseParts),
    imageStore: { recheck: async () => undefined },
    lookUps: {
      forDeploy: async ({ images }: { images: string[] }) => new Map(images.map((image) => [image, lookUp(image)])),
    },
  } as unknown as ApiParts;
  const routes = new Map<string, Route>();
  const adder = (method: string): [string, unknown] => [
    method.toLowerCase(),
    (path: string, options: Route['options'], handler: Route['handler']) =>
      routes.set(`${method} ${path}`, { options, handler }),
  ];
  const api = Object.fromEntries(['GET', 'PUT', 'POST', 'PATCH', 'DELETE'].map(adder)) as unknown as Api;
  for (const add of [stackRoutes, releaseRoutes, volumeRoutes, nodeRoutes, backupRoutes]) add(api, parts);
  return async <Answer>(name: string, request = {}, reply?: object) => {
    const route = routes.get(name);
    if (!route) throw new Error(`the API has no ${name}`);
    const { restored } = manager.state.cluster;
    if (restored && !name.startsWith('GET') && !route.options.config?.whileRestoring)
      throw new Refusal('conflict', noticeOf(restored));
    return (await route.handler({ query: {}, token: TOKEN, ...request }, reply)) as Answer;
  };
}
