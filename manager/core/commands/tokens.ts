// Commands on access tokens. Only a hash of each token's secret is stored.

import type { TokenRequest } from '../../../shared/api/schemas.ts';
import { tokenId } from '../../../shared/api/token.ts';
import { sha256 } from '../../../shared/util/canonical.ts';
import { InputError, Refusal } from '../../../shared/util/errors.ts';
import { findNode } from '../state/find.ts';
import type { Token } from '../state/records.ts';
import type { Transaction } from '../state/transaction.ts';

const MAX_TOKENS = 10_000;
const JOIN_TOKEN_TTL_MS = 24 * 3_600_000;
/** An expired token is kept this long, so that it is listed, and is refused as expired rather than as unknown. */
const EXPIRED_TOKEN_MEMORY_MS = 7 * 24 * 3_600_000;

/** Names that the audit trail uses for actors that are not tokens. */
const RESERVED_NAME = /^(local(@.*)?|manager|unknown)$/;

/**
 * The name under which a token's changes are recorded. A `#ID` suffix keeps it distinct, since no token's name has a
 * `#`.
 */
export function actorOf({ id, name, actor }: Token): string {
  return actor ?? (RESERVED_NAME.test(name) ? `${name}#${id.slice(0, 6)}` : name);
}

/** Whether an earlier token of this name still appears in the history, where a new one must not be confused with it. */
function isOnRecord({ state }: Transaction, name: string): boolean {
  return [...state.audit.values(), ...state.events.values(), ...state.revisions.values()].some(
    ({ actor }) => actor === name,
  );
}

export function hasExpired({ expiresAtMs }: Token, nowMs: number): boolean {
  return expiresAtMs !== undefined && expiresAtMs <= nowMs;
}

export function createToken(tx: Transaction, request: TokenRequest, secret: string, actor: string): Token {
  const { tokens } = tx.state;
  const { kind, role } = request;
  if (role && kind !== 'agent') throw new InputError('only an agent token has a role');
  if (request.replaces !== undefined && kind !== 'agent') throw new InputError('only an agent token replaces a node');
  const replaces = request.replaces === undefined ? undefined : findNode(tx.state, request.replaces).secretHash;
  if (RESERVED_NAME.test(request.name ?? ''))
    throw new InputError(`the audit trail keeps the name ${request.name} for the manager; choose another`);
  for (const old of [...tokens.values()]) {
    if (hasExpired(old, tx.nowMs - EXPIRED_TOKEN_MEMORY_MS)) tokens.delete(old.id);
    else if (old.name === request.name) throw new Refusal('conflict', `there is already a token named ${old.name}`);
  }
  if (tokens.size >= MAX_TOKENS) throw new Refusal('conflict', `there are already ${MAX_TOKENS} tokens; revoke some`);
  const id = tokenId(secret);
  const {
    name = `${kind}-${id.slice(0, 6)}`,
    ttlMs = kind === 'agent' || kind === 'manager' ? JOIN_TOKEN_TTL_MS : undefined,
  } = request;
  const own = isOnRecord(tx, name) ? `${name}#${id.slice(0, 6)}` : undefined;
  tx.emit({ type: 'token.created', message: `the ${kind} token ${own ?? name} was created`, actor });
  return tokens.put({
    id,
    name,
    actor: own,
    kind,
    role: kind === 'agent' ? (role ?? 'worker') : undefined,
    ...(replaces && { replaces }),
    secretHash: sha256(secret),
    createdAtMs: tx.nowMs,
    expiresAtMs: ttlMs === undefined ? undefined : tx.nowMs + ttlMs,
  });
}

export function revokeToken(tx: Transaction, idOrName: string, actor: string): Token {
  const { tokens } = tx.state;
  const token = tokens.get(idOrName) ?? [...tokens.values()].find(({ name }) => name === idOrName);
  // Don't echo the argument: the user may have pasted a secret by mistake.
  if (!token) throw new Refusal('not-found', 'there is no token with that id or name; "berth token ls" lists them');
  tokens.delete(token.id);
  tx.emit({ type: 'token.revoked', message: `the ${token.kind} token ${actorOf(token)} was revoked`, actor });
  return token;
}
