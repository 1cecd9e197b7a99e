import { mkdirSync, writeFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { type Credential, decodeToken } from '../../shared/api/token.ts';
import { usableAddresses } from '../../shared/util/address.ts';
import { sha256 } from '../../shared/util/canonical.ts';
import { agentFolder, localTokenFile } from '../../shared/util/data-dir.ts';
import { InputError, messageOf } from '../../shared/util/errors.ts';
import { hasCode } from '../../shared/util/fs.ts';
import { changeLogins, findLogin, LOCAL, type Login, readLogins, userFolder } from './logins.ts';

export const ROOT_DATA_DIR = '/var/lib/berth';
const USE_A_TOKEN = 'give `berth login`, or BERTH_TOKEN, what `berth token admin` prints on a manager';

export function defaultDataDir(env: NodeJS.ProcessEnv, uid: number | undefined): string {
  return uid === 0 ? ROOT_DATA_DIR : userFolder('DATA', env);
}

/** Reads a token, and names where it came from if it isn't one. */
export function readToken(token: string, origin: string): Credential {
  try {
    return decodeToken(token);
  } catch (error) {
    throw new InputError(`${origin}: ${messageOf(error)}`);
  }
}

/** What this machine knows of a cluster already. Starting another is then the wrong advice. */
async function knownClusters(dataDir: string): Promise<string[]> {
  const node = await readFile(join(agentFolder(dataDir), 'identity.json'), 'utf8')
    .then((text) => {
      const { name, managers, removed } = JSON.parse(text);
      return removed
        ? []
        : [`this is the node ${name} of the cluster at ${managers.join(', ')}; run the command there`];
    })
    .catch(() => []);
  const logins = await readLogins().catch(() => undefined);
  const names = logins?.current === null ? logins.clusters.map(({ name }) => name) : [];
  const choice = names.length === 1 ? names[0] : 'NAME';
  return [
    ...node,
    ...(names.length > 0
      ? [`no login is current; you have ${names.join(', ')}: run \`berth cluster use ${choice}\``]
      : []),
  ];
}

export function explainUnreadable(error: unknown, dataDir: string, known: string[] = []): unknown {
  if (hasCode(error, 'EACCES', 'EPERM')) {
    return new Error(`no permission to read ${localTokenFile(dataDir)}; use sudo, or ${USE_A_TOKEN}`);
  }
  if (!hasCode(error, 'ENOENT', 'ENOTDIR')) return error;
  const sudo = process.getuid?.() === 0 ? [] : ['  - if root runs it, use sudo'];
  return new Error(
    [
      `no manager here: ${dataDir} holds no manager's token`,
      ...(known.length > 0 ? known : ['to start a cluster, run `berth up`']).map((hint) => `  - ${hint}`),
      '  - if a manager runs on this machine, give its --data-dir',
      ...sudo,
      `  - if it runs on another, ${USE_A_TOKEN}`,
      '  - if you have logged in, name the cluster with --cluster; `berth cluster ls` lists them',
    ].join('\n'),
  );
}

/** What the command line and the environment say about the cluster. */
export interface Wishes {
  /** `--cluster` */
  cluster: string | undefined;
  dataDir: string;
  /** The directory was named, or the command is about this machine. No saved login stands in for it then. */
  isLocal: boolean;
}

/** A command's one cluster. Its credential may change while the command runs, but never to another cluster's. */
export interface Source {
  origin: 'token' | 'login' | 'local';
  /** Of a saved login. */
  name?: string;
  find(): Promise<Credential>;
  /** Keeps the managers that it has heard of for later commands. It never rejects. */
  remember(credential: Credential, managers: string[]): Promise<void>;
}

async function rememberInCache(credential: Credential, managers: string[]): Promise<void> {
  rememberManagers(credential, managers);
}

export function credentialOf({ name, token, managers = [] }: Login): Credential {
  const credential = readToken(token, `the login ${name}`);
  return { ...credential, managers: usableAddresses([...credential.managers, ...managers]) };
}

function loginSource(login: Login): Source {
  return {
    origin: 'login',
    name: login.name,
    find: async () => credentialOf(login),
    remember: (_, managers) =>
      changeLogins(({ clusters }) => {
        for (const saved of clusters) if (saved.token === login.token) saved.managers = managers;
        // The next command learns them again.
      }).catch(() => undefined),
  };
}

function localSource(dataDir: string): Source {
  const file = localTokenFile(dataDir);
  const find = async (): Promise<Credential> => {
    const token = await readFile(file, 'utf8').catch(async (error: unknown) => {
      throw explainUnreadable(error, dataDir, await knownClusters(dataDir));
    });
    return readToken(token, file);
  };
  return { origin: 'local', find, remember: rememberInCache };
}

export async function chooseSource({ cluster, dataDir, isLocal }: Wishes, env: NodeJS.ProcessEnv): Promise<Source> {
  const { BERTH_TOKEN: token, BERTH_CLUSTER: fromEnv } = env;
  if (token && cluster === undefined) {
    const credential = readToken(token, 'BERTH_TOKEN');
    return { origin: 'token', find: () => withKnownManagers(credential), remember: rememberInCache };
  }
  const named = cluster ?? (isLocal ? LOCAL : fromEnv || undefined);
  if (named === LOCAL) return localSource(dataDir);
  const logins = await readLogins();
  const name = named ?? logins.current;
  return name === null ? localSource(dataDir) : loginSource(findLogin(logins, name));
}

// A token names the managers that there were when it was made. Those that it lacks are remembered for each cluster,
// which is only a convenience: a home that can't be read or written costs nothing else.

function fileOf({ caHash }: Credential): string {
  return join(userFolder('CACHE'), 'managers', sha256(caHash));
}

export async function withKnownManagers(credential: Credential): Promise<Credential> {
  const known = await readFile(fileOf(credential), 'utf8').catch(() => '');
  return { ...credential, managers: usableAddresses([...credential.managers, ...known.split(/\s+/).filter(Boolean)]) };
}

/** At once, since the command may be about to exit. */
export function rememberManagers(credential: Credential, managers: string[]): void {
  const file = fileOf(credential);
  try {
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, `${managers.join('\n')}\n`);
  } catch {
    // The next command learns them again.
  }
}
