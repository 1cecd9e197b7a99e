import { createHash } from 'node:crypto';

/** The digest of these bytes as registries and Docker write it: `sha256:…`. */
export function digestOf(bytes: Buffer | string, algorithm = 'sha256'): string {
  return `${algorithm}:${createHash(algorithm).update(bytes).digest('hex')}`;
}
