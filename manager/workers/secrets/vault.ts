// Encryption at rest: the sealing key, and what is sealed with it.
import {
  createCipheriv,
  createDecipheriv,
  createHmac,
  createSecretKey,
  hkdfSync,
  type KeyObject,
  randomBytes,
} from 'node:crypto';
import { join } from 'node:path';
import type { Tree } from '../../../shared/model/secrets.ts';
import { canonicalJson, sha256 } from '../../../shared/util/canonical.ts';
import { readFileIfThere, writePrivateFile } from '../../../shared/util/fs.ts';
import type { Sealed } from '../../core/secrets/objects.ts';
import type { Cluster } from '../../core/state/records.ts';
import type { Piece } from '../../core/state/secrets.ts';
import type { State } from '../../core/state/state.ts';
import type { Loop } from '../../loop.ts';
import type { Sealer } from '../../store/sealed.ts';

export const SEALING_KEY_FILE = 'sealing.key';

const CIPHER = 'aes-256-gcm';
const NONCE_BYTES = 12;
const TAG_BYTES = 16;
/** Nonces are drawn in bulk, since drawing one takes as long as sealing a record. */
const NONCES_AT_ONCE = 256;

/** Encrypts the store's records, and the secrets in them, under a key that is kept in a file beside the store. */
export class Vault implements Sealer {
  readonly keyHash: string;
  readonly #cipherKey: KeyObject;
  readonly #digestKey: KeyObject;
  #nonces = Buffer.alloc(0);

  constructor(key: string) {
    const keyFor = (use: string): KeyObject => createSecretKey(Buffer.from(hkdfSync('sha256', key, '', use, 32)));
    this.keyHash = sha256(key);
    this.#cipherKey = keyFor('cipher');
    this.#digestKey = keyFor('digest');
  }

  seal(plain: Buffer | string): string {
    const nonce = this.#nextNonce();
    const cipher = createCipheriv(CIPHER, this.#cipherKey, nonce);
    return Buffer.concat([nonce, cipher.update(plain), cipher.final(), cipher.getAuthTag()]).toString('base64');
  }

  open(sealed: string): Buffer {
    const bytes = Buffer.from(sealed, 'base64');
    const cipher = createDecipheriv(CIPHER, this.#cipherKey, bytes.subarray(0, NONCE_BYTES));
    cipher.setAuthTag(bytes.subarray(-TAG_BYTES));
    return Buffer.concat([cipher.update(bytes.subarray(NONCE_BYTES, -TAG_BYTES)), cipher.final()]);
  }

  /** A keyed hash: equal for equal contents, and of no use for guessing a content without the key. */
  digest(plain: Buffer | string): string {
    return createHmac('sha256', this.#digestKey).update(plain).digest('hex').slice(0, 32);
  }

  #nextNonce(): Buffer {
    const nonces = this.#nonces.length > 0 ? this.#nonces : randomBytes(NONCES_AT_ONCE * NONCE_BYTES);
    this.#nonces = nonces.subarray(NONCE_BYTES);
    return nonces.subarray(0, NONCE_BYTES);
  }
}

/** Returns the key in `text`, and throws unless it is the cluster's. */
export function checkSealingKey(folder: string, { sealingKeyHash }: Cluster, text: string): string {
  if (sha256(text.trim()) === sealingKeyHash) return text.trim();
  const waysOut = 'Copy it from another manager, or load a backup into a new --data-dir with "berth restore FILE"';
  throw new Error(`${join(folder, SEALING_KEY_FILE)} is missing, or is not this cluster's. ${waysOut}`);
}

/** A cluster that has no key yet takes the folder's, which is made if there is none. No key is ever replaced. */
export async function vaultOf(folder: string, cluster: Cluster | undefined): Promise<Vault> {
  const path = join(folder, SEALING_KEY_FILE);
  const found = (await readFileIfThere(path))?.trim() ?? '';
  if (cluster?.sealingKeyHash) return new Vault(checkSealingKey(folder, cluster, found));
  if (found) return new Vault(found);
  const key = randomBytes(32).toString('base64url');
  await writePrivateFile(path, `${key}\n`);
  return new Vault(key);
}

/**
 * The key's file is written before its hash is recorded in the state, so a start that crashes in between can be
 * repeated.
 */
export async function openVault(folder: string, state: State, loop: Loop): Promise<Vault> {
  const vault = await vaultOf(folder, state.cluster);
  if (!state.cluster.sealingKeyHash)
    await loop.submit(() => state.clusters.put({ ...state.cluster, sealingKeyHash: vault.keyHash }));
  return vault;
}

/** A file is stored in pieces of this size, so that no record is large. Base64 makes each a third larger. */
const PIECE_BYTES = 192 * 1024;

export function sealTree(vault: Vault, tree: Tree): Sealed {
  const plain = Buffer.from(canonicalJson(tree));
  const [version, count] = [vault.digest(plain), Math.ceil(plain.length / PIECE_BYTES)];
  const pieces = Array.from({ length: count }, (_, index) => {
    const sealed = vault.seal(plain.subarray(index * PIECE_BYTES, (index + 1) * PIECE_BYTES));
    return { version, index, count, sealed };
  });
  return { version, pieces };
}

export function openTree(vault: Vault, pieces: Piece[]): Tree {
  return JSON.parse(Buffer.concat(pieces.map(({ sealed }) => vault.open(sealed))).toString());
}
