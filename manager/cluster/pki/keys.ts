// The cluster's keys, which a manager keeps in files beside the store and never in it.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { MANAGER_JOIN_PATH, ManagerKeys } from '../../../shared/api/managers.ts';
import { decodeToken } from '../../../shared/api/token.ts';
import { ManagerClient } from '../../../shared/client/client.ts';
import { InputError, messageOf } from '../../../shared/util/errors.ts';
import { writePrivateFile } from '../../../shared/util/fs.ts';
import { SEALING_KEY_FILE } from '../../workers/secrets/vault.ts';
import { readCa } from './authority.ts';

export async function readKeys(folder: string): Promise<ManagerKeys> {
  const { key: caKey, cert: caCert } = await readCa(folder);
  return { caKey, caCert, sealingKey: await readFile(join(folder, SEALING_KEY_FILE), 'utf8') };
}

/** ca.crt is written last, since `hasCa` takes it to mean that the folder has all its keys. */
export async function writeKeys(folder: string, { caKey, caCert, sealingKey }: ManagerKeys): Promise<void> {
  await writePrivateFile(join(folder, SEALING_KEY_FILE), sealingKey);
  await writePrivateFile(join(folder, 'ca.key'), caKey);
  await writePrivateFile(join(folder, 'ca.crt'), caCert);
}

/** Gets the keys from the leader, with a manager token. */
export async function fetchKeys(token: string): Promise<ManagerKeys> {
  const client = new ManagerClient(decodeToken(token));
  try {
    return ManagerKeys.parse(await client.call('POST', MANAGER_JOIN_PATH));
  } catch (error) {
    throw new (error instanceof InputError ? InputError : Error)(`can't join as a standby: ${messageOf(error)}`);
  } finally {
    client.close();
  }
}
