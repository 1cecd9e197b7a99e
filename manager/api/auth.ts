// Checks credentials: tokens, and nodes' own secrets.

import type { IncomingHttpHeaders } from 'node:http';
import type { Access } from '../../shared/api/routes.ts';
import { credentialIn, tokenId } from '../../shared/api/token.ts';
import { sha256 } from '../../shared/util/canonical.ts';
import { Refusal } from '../../shared/util/errors.ts';
import { actorOf, hasExpired } from '../core/commands/tokens.ts';
import type { Node, Token } from '../core/state/records.ts';
import type { State } from '../core/state/state.ts';

export type TokenAccess = Exclude<Access, 'node' | 'anyone'>;

const KINDS_WITH: Record<TokenAccess, Token['kind'][]> = {
  read: ['read', 'admin'],
  admin: ['admin'],
  join: ['agent'],
  'join-manager': ['manager'],
};

/** The secret in a request. Tools such as Prometheus and curl send a whole token, of which the secret is a part. */
export function bearerOf(headers: IncomingHttpHeaders): string | undefined {
  const bearer = /^Bearer (\S+)$/i.exec(headers.authorization ?? '')?.[1];
  return bearer && (credentialIn(bearer)?.secret ?? bearer);
}

/**
 * The admin token in a manager's data directory. It is not in the store, and ends with that manager's process.
 * `address` tells the managers of one cluster apart in the audit trail.
 */
export function localTokenOf({ id, secretHash }: Pick<Token, 'id' | 'secretHash'>, address?: string): Token {
  const actor = address === undefined ? 'local' : `local@${address}`;
  return { id, name: 'local', actor, kind: 'admin', secretHash, createdAtMs: 0 };
}

export function authorizeNode(state: State, secret: string | undefined): Node {
  const node = state.nodesBySecretHash.get(sha256(secret ?? ''));
  if (!node) throw new Refusal('unauthorized', "this needs a node's own secret");
  return node;
}

/** Throws unless the secret is that of a token with this access. The token's `name` is its name in the audit trail. */
export function authorize(
  state: State,
  locals: ReadonlyMap<string, Token>,
  secret: string | undefined,
  access: TokenAccess,
  nowMs: number,
): Token {
  if (!secret) throw new Refusal('unauthorized', 'this needs a token: send it as "Authorization: Bearer"');
  const id = tokenId(secret);
  const token = locals.get(id) ?? state.tokens.get(id);
  if (token?.secretHash !== sha256(secret)) throw new Refusal('unauthorized', 'the token is unknown, or was revoked');
  if (hasExpired(token, nowMs)) {
    throw new Refusal('unauthorized', `the token has expired; make another with "berth token ${token.kind}"`);
  }
  const kinds = KINDS_WITH[access];
  if (!kinds.includes(token.kind)) {
    throw new Refusal(
      'forbidden',
      `this needs a token of the kind ${kinds.join(' or ')}, and that one is of the kind ${token.kind}`,
    );
  }
  return { ...token, name: actorOf(token) };
}
