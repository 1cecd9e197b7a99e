import { createCipheriv, createDecipheriv, createHmac, hkdfSync, randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { sha256 } from '../../shared/canonical.ts';
import { readFileIfThere, writePrivateFile } from '../../shared/host/files.ts';
import type { Loop } from '../loop.ts';
import type { Cluster } from '../state/records.ts';
import type { State } from '../state/state.ts';

export const SEALING_KEY_FILE = 'sealing.key';

const CIPHER = 'aes-256-gcm';
const NONCE_BYTES = 12;
const TAG_BYTES = 16;

/** Keeps secrets out of the store, under a key that lies beside it. */
export class Vault {
  readonly #cipherKey: Buffer;
  readonly #digestKey: Buffer;

  constructor(key: string) {
    const keyFor = (use: string): Buffer => Buffer.from(hkdfSync('sha256', key, '', use, 32));
    this.#cipherKey = keyFor('cipher');
    this.#digestKey = keyFor('digest');
  }

  seal(plain: Buffer): string {
    const nonce = randomBytes(NONCE_BYTES);
    const cipher = createCipheriv(CIPHER, this.#cipherKey, nonce);
    return Buffer.concat([nonce, cipher.update(plain), cipher.final(), cipher.getAuthTag()]).toString('base64');
  }

  open(sealed: string): Buffer {
    const bytes = Buffer.from(sealed, 'base64');
    const cipher = createDecipheriv(CIPHER, this.#cipherKey, bytes.subarray(0, NONCE_BYTES));
    cipher.setAuthTag(bytes.subarray(-TAG_BYTES));
    return Buffer.concat([cipher.update(bytes.subarray(NONCE_BYTES, -TAG_BYTES)), cipher.final()]);
  }

  /** The same for the same content, and of no use for guessing it without the key. */
  digest(plain: Buffer): string {
    return createHmac('sha256', this.#digestKey).update(plain).digest('hex').slice(0, 32);
  }
}

export function checkSealingKey(folder: string, { sealingKeyHash }: Cluster, text: string): string {
  if (sha256(text.trim()) === sealingKeyHash) return text.trim();
  throw new Error(`${join(folder, SEALING_KEY_FILE)} is missing, or is not this cluster's. Restore it`);
}

/** The key is written first and then noted in the state, so a crash in between can be resumed. */
export async function openVault(folder: string, state: State, loop: Loop): Promise<Vault> {
  const path = join(folder, SEALING_KEY_FILE);
  if (state.cluster.sealingKeyHash)
    return new Vault(checkSealingKey(folder, state.cluster, (await readFileIfThere(path)) ?? ''));
  const key = randomBytes(32).toString('base64url');
  await writePrivateFile(path, `${key}\n`);
  await loop.submit(() => state.clusters.put({ ...state.cluster, sealingKeyHash: sha256(key) }));
  return new Vault(key);
}
