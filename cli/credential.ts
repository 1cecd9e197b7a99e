import { readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { isAbsolute, join } from 'node:path';
import { InputError, messageOf } from '../shared/errors.ts';
import { hasCode } from '../shared/host/files.ts';
import { localTokenFile } from '../shared/host/layout.ts';
import { type Credential, decodeToken } from '../shared/token.ts';
import { withKnownManagers } from './known-managers.ts';

const ROOT_DATA_DIR = '/var/lib/berth';
const USE_A_TOKEN = 'set BERTH_TOKEN to what `berth token admin` prints on a manager';

export function defaultDataDir(env: NodeJS.ProcessEnv, uid: number | undefined): string {
  if (uid === 0) return ROOT_DATA_DIR;
  const { XDG_DATA_HOME: dataHome = '' } = env;
  return join(isAbsolute(dataHome) ? dataHome : join(homedir(), '.local', 'share'), 'berth');
}

/** Reads a token, and names where it came from if it isn't one. */
export function readToken(token: string, origin: string): Credential {
  try {
    return decodeToken(token);
  } catch (error) {
    throw new InputError(`${origin}: ${messageOf(error)}`);
  }
}

export function explainUnreadable(error: unknown, dataDir: string): unknown {
  if (hasCode(error, 'EACCES', 'EPERM')) {
    return new Error(`no permission to read ${localTokenFile(dataDir)}; use sudo, or ${USE_A_TOKEN}`);
  }
  if (!hasCode(error, 'ENOENT', 'ENOTDIR')) return error;
  const sudo = process.getuid?.() === 0 ? [] : ['  - if root runs it, use sudo'];
  return new Error(
    [
      `no manager here: ${dataDir} holds no manager's token, and BERTH_TOKEN is not set`,
      '  - to start a cluster, run `berth up`',
      '  - if a manager runs on this machine, give its --data-dir',
      ...sudo,
      `  - if it runs on another, ${USE_A_TOKEN}`,
    ].join('\n'),
  );
}

export async function findCredential(dataDir: string, env: NodeJS.ProcessEnv): Promise<Credential> {
  if (env.BERTH_TOKEN) return withKnownManagers(readToken(env.BERTH_TOKEN, 'BERTH_TOKEN'));
  const file = localTokenFile(dataDir);
  const token = await readFile(file, 'utf8').catch((error: unknown) => {
    throw explainUnreadable(error, dataDir);
  });
  return readToken(token, file);
}
