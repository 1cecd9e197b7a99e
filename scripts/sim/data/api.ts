import { setMaxListeners } from 'node:events';
import { nodeRoutes } from '../../../manager/api/routes/nodes.ts';
import { restoreRoutes } from '../../../manager/api/routes/restore.ts';
import { stackRoutes } from '../../../manager/api/routes/stacks.ts';
import { volumeRoutes } from '../../../manager/api/routes/volumes.ts';
import { noticeOf } from '../../../manager/core/commands/restore/hold.ts';
import type { Found } from '../../../manager/core/images/pinning.ts';
import type { Token } from '../../../manager/core/state/records.ts';
import { InventoryWorker } from '../../../manager/workers/inventory.ts';
import { Planner } from '../../../manager/workers/plans/planner.ts';
import { Vault } from '../../../manager/workers/secrets/vault.ts';
import { startVolumeWorkers } from '../../../manager/workers/volumes/start.ts';
import { ROUTES, type Route } from '../../../shared/api/routes.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { DATABASE } from '../fakes/storage.ts';
import type { RunningManager } from '../manager.ts';

const TOKEN: Token = { id: 'user', name: 'user', kind: 'admin', secretHash: '', createdAtMs: 0 };

/** Calls a route by its method and pattern, as in `PUT /v1/stacks/:name`. */
export type ApiClient = <Answer>(route: string, request?: object, reply?: object) => Promise<Answer>;

/** The production handlers and workers for data, without HTTP, tokens, registries and shipped images. */
export function openApi(manager: RunningManager, lookUp: (image: string) => Found): ApiClient {
  const context = { ...manager, stopping: new AbortController().signal };
  setMaxListeners(0, context.stopping);
  const inventory = new InventoryWorker(context);
  const parts = {
    ...context,
    inventory,
    ...startVolumeWorkers(context, inventory),
    planner: new Planner(context),
    vault: new Vault('simulated'),
    guard: { tokenOf: () => TOKEN },
    imageStore: {
      volumes: async () => undefined,
      has: () => false,
      recheck: async () => undefined,
      sweep: async () => undefined,
    },
    updates: { latest: async () => new Map<string, Found>(), outdated: async () => [] },
    registries: {
      isOff: false,
      forDeploy: async ({ images }: { images: string[] }) => new Map(images.map((image) => [image, lookUp(image)])),
      volumes: async ({ images }: { images: string[] }) =>
        new Map(images.map((image) => [image, image.startsWith(DATABASE.image) ? [DATABASE.target] : []])),
      confirm: async (_stack: string, image: string) => lookUp(image),
    },
  };
  const routes: Record<string, Route> = ROUTES;
  const handlers: Record<string, (request: never, reply: never) => unknown> = {
    ...stackRoutes(parts),
    ...volumeRoutes(parts),
    ...nodeRoutes(parts),
    ...restoreRoutes(parts),
  };
  return async <Answer>(name: string, request = {}, reply?: object) => {
    const handle = handlers[name];
    if (!handle) throw new Error(`the simulated API has no ${name}`);
    const { restored } = manager.state.cluster;
    if (restored && !name.startsWith('GET') && !routes[name]?.whileRestoring)
      throw new Refusal('conflict', noticeOf(restored));
    // A scenario gives only those parts of a request that the handler reads.
    return (await handle({ query: {}, token: TOKEN, ...request } as never, reply as never)) as Answer;
  };
}
