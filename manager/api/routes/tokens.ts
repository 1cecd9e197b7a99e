import type { TokenView } from '../../../shared/api/schemas.ts';
import { encodeToken, newSecret } from '../../../shared/api/token.ts';
import { createToken, revokeToken } from '../../core/commands/tokens.ts';
import type { Token } from '../../core/state/records.ts';
import { joinCommand } from '../../workers/join-command.ts';
import type { ApiParts, Handlers } from '../context.ts';

function tokenView({ id, name, kind, role, createdAtMs, expiresAtMs }: Token): TokenView {
  const expiresAt = expiresAtMs === undefined ? null : new Date(expiresAtMs).toISOString();
  return { id, name, kind, role: role ?? null, createdAt: new Date(createdAtMs).toISOString(), expiresAt };
}

export function tokenRoutes({ loop, peers, caHash }: Pick<ApiParts, 'loop' | 'peers' | 'caHash'>) {
  return {
    'GET /v1/tokens': () =>
      loop.read((state) => [...state.tokens.values()].sort((a, b) => a.createdAtMs - b.createdAtMs).map(tokenView)),

    'POST /v1/tokens': async ({ body, token }) => {
      const secret = newSecret();
      const created = await loop.submit((tx) => createToken(tx, body, secret, token.name));
      const encoded = encodeToken({ managers: peers.addresses, caHash, secret });
      // The token exists by now, and is of use even if the script can't be read.
      const [address = ''] = peers.addresses;
      const command = body.kind === 'agent' ? await joinCommand(address, encoded).catch(() => undefined) : undefined;
      return { ...tokenView(created), token: encoded, command };
    },

    'DELETE /v1/tokens/:name': ({ params, token }) =>
      loop.submit((tx) => tokenView(revokeToken(tx, params.name, token.name))),
  } satisfies Partial<Handlers>;
}
