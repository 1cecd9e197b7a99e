import { InputError } from '../../shared/util/errors.ts';
import { askUnseen } from '../output/prompt.ts';
import { readFlagFile } from './store-flags.ts';

const MIN_SECRET_BYTES = 8;

export function checkLength(secret: Buffer): Buffer {
  if (secret.length >= MIN_SECRET_BYTES) return secret;
  throw new InputError(`a backup's passphrase or key needs at least ${MIN_SECRET_BYTES} characters`);
}

/** Any bytes. What an editor adds around a passphrase doesn't count, so that typing it opens the backup too. */
export async function readKeyFile(flag: string, path: string): Promise<Buffer> {
  const bytes = (await readFlagFile(flag, path)).toString('latin1');
  return Buffer.from(bytes.replace(/^\xef\xbb\xbf/, '').replace(/\r?\n$/, ''), 'latin1');
}

export async function backupSecret(keyFile: string | undefined, use: 'write' | 'read'): Promise<Buffer> {
  if (keyFile !== undefined) return readKeyFile('--key-file', keyFile);
  if (process.env.BERTH_BACKUP_PASSPHRASE) return Buffer.from(process.env.BERTH_BACKUP_PASSPHRASE);
  if (!process.stdin.isTTY)
    throw new InputError('a backup is encrypted: give --key-file, or set BERTH_BACKUP_PASSPHRASE');
  const [first = '', second = first] = await askUnseen(['Passphrase: ', ...(use === 'write' ? ['Again: '] : [])]);
  if (first !== second) throw new InputError('the two passphrases differ');
  return Buffer.from(first);
}
