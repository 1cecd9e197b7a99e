import { z } from 'zod';
import { NewToken, TokenRequest, TokenView } from '../../../shared/api/schemas.ts';
import { encodeToken, newSecret } from '../../../shared/api/token.ts';
import { createToken, revokeToken } from '../../core/commands/tokens.ts';
import type { Token } from '../../core/state/records.ts';
import type { Api, ApiParts } from '../context.ts';

function tokenView({ id, name, kind, role, createdAtMs, expiresAtMs }: Token): TokenView {
  const expiresAt = expiresAtMs === undefined ? null : new Date(expiresAtMs).toISOString();
  return { id, name, kind, role: role ?? null, createdAt: new Date(createdAtMs).toISOString(), expiresAt };
}

const config = { whileRestoring: true };

export function tokenRoutes(api: Api, { loop, managers, caHash }: ApiParts): void {
  api.get('/v1/tokens', { schema: { summary: 'List tokens', response: { 200: z.array(TokenView) } } }, () =>
    loop.read((state) => [...state.tokens.values()].sort((a, b) => a.createdAtMs - b.createdAtMs).map(tokenView)),
  );

  api.post(
    '/v1/tokens',
    { config, schema: { summary: 'Make a token', body: TokenRequest, response: { 200: NewToken } } },
    async ({ body, token }) => {
      const secret = newSecret();
      const created = await loop.submit((tx) => createToken(tx, body, secret, token.name));
      return { ...tokenView(created), token: encodeToken({ managers, caHash, secret }) };
    },
  );

  api.delete(
    '/v1/tokens/:name',
    {
      config: { ...config, mayEndItsToken: true },
      schema: {
        summary: 'Revoke a token, by id or name',
        params: z.object({ name: z.string() }),
        response: { 200: TokenView },
      },
    },
    ({ params, token }) => loop.submit((tx) => tokenView(revokeToken(tx, params.name, token.name))),
  );
}
