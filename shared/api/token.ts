// The format of a token: one word that holds a secret, the hash of the cluster's CA and the managers' addresses.
import { randomBytes } from 'node:crypto';
import { sha256 } from '../util/canonical.ts';
import { InputError } from '../util/errors.ts';

/** What a client needs to find the managers, trust them and be trusted. */
export interface Credential {
  /** `host:port` of each manager, the likeliest first. */
  managers: string[];
  /** SHA-256 of the cluster's CA certificate. */
  caHash: string;
  /** Sent as `Authorization: Bearer`. Managers store only its hash. */
  secret: string;
}

const PREFIX = 'berth1_';

export function newSecret(): string {
  return randomBytes(24).toString('base64url');
}

/** The name by which a token is listed and revoked. It gives nothing of the secret away. */
export function tokenId(secret: string): string {
  return sha256(secret).replaceAll(/[-_]/g, '').slice(0, 12);
}

export function encodeToken({ managers, caHash, secret }: Credential): string {
  return PREFIX + Buffer.from(JSON.stringify([secret, caHash, managers])).toString('base64url');
}

/**
 * Undefined if this is not a token. It is checked by hand: every command reads one, and zod would double the time of
 * `ls`.
 */
export function credentialIn(token: string): Credential | undefined {
  const text = token.trim();
  if (!text.startsWith(PREFIX)) return undefined;
  try {
    const [secret, caHash, managers] = JSON.parse(Buffer.from(text.slice(PREFIX.length), 'base64url').toString());
    const allText = [secret, caHash, ...managers].every((part) => typeof part === 'string');
    if (allText && Array.isArray(managers) && managers.length > 0) {
      return { secret, caHash, managers };
    }
  } catch {
    // The parser's own message would quote the secret.
  }
  return undefined;
}

export function decodeToken(token: string): Credential {
  const credential = credentialIn(token);
  if (credential) return credential;
  throw new InputError(`that is not a whole Berth token: one is a single word that starts with ${PREFIX}`);
}
