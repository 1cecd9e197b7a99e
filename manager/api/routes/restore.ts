// A restored manager changes nothing until the operator has compared the nodes with the backup, and confirmed.
import type { ApiParts, Handlers } from '../context.ts';

export function restoreRoutes({ loop, dispatcher: { restoration } }: Pick<ApiParts, 'loop' | 'dispatcher'>) {
  return {
    'GET /v1/restore': async () => {
      await restoration.refresh();
      return loop.read(() => restoration.status());
    },

    'POST /v1/restore/confirm': async ({ token }) => {
      await restoration.refresh();
      return loop.submit((tx) => {
        const status = restoration.status();
        restoration.confirm(tx, token.name);
        return status;
      });
    },
  } satisfies Partial<Handlers>;
}
