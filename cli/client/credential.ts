// Chooses which cluster a command talks to, and finds the credential for it.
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
const USE_A_TOKEN = 'run `berth token admin` on a manager and give that token to `berth login` or BERTH_TOKEN';

export function defaultDataDir(env: NodeJS.ProcessEnv, uid: number | undefined): string {
  return uid === 0 ? ROOT_DATA_DIR : userFolder('DATA', env);
}

/** Decodes a token. If it is malformed, the error names `origin`: the flag, variable or file that held it. */
export function readToken(token: string, origin: string): Credential {
  try {
    return decodeToken(token);
  } catch (error) {
    throw new InputError(`${origin}: ${messageOf(error)}`);
  }
}

/** Hints about clusters that this machine already belongs to, so that the user isn't told to start another. */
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

/** Turns a failure to read the local manager's token into an error that lists the ways to reach a cluster. */
export function explainUnreadable(error: unknown, dataDir: string, known: string[] = []): unknown {
  if (hasCode(error, 'EACCES', 'EPERM')) {
    return new Error(`no permission to read ${localTokenFile(dataDir)}; use sudo, or ${USE_A_TOKEN}`);
  }
  if (!hasCode(error, 'ENOENT', 'ENOTDIR')) return error;
  const sudo = process.getuid?.() === 0 ? [] : ['  - if root runs it, use sudo'];
  return new Error(
    [
      `no manager here: ${dataDir} holds no manager's token`,
      ...(known.length > 0
        ? known
        : ['to start a cluster, run `sudo berth install up`, or `berth up` for one in the foreground']
      ).map((hint) => `  - ${hint}`),
      '  - if a manager runs on this machine, give its --data-dir',
      ...sudo,
      `  - if the manager is on another machine, ${USE_A_TOKEN}`,
      '  - if you have logged in, name the cluster with --cluster; `berth cluster ls` lists them',
    ].join('\n'),
  );
}

/** What the command line and the environment say about the cluster. */
export interface ClusterSelection {
  /** `--cluster` */
  cluster: string | undefined;
  dataDir: string;
  /** The user named a data directory, or the command acts on this machine. Saved logins are then ignored. */
  isLocal: boolean;
}

/**
 * Where a command gets its credential. The credential may change while the command runs, but the cluster never does.
 */
export interface CredentialSource {
  origin: 'token' | 'login' | 'local';
  /** The saved login's name, if that is the origin. */
  name?: string;
  find(): Promise<Credential>;
  /** Saves the cluster's current managers for later commands. It never rejects. */
  remember(credential: Credential, managers: string[]): Promise<void>;
}

export function credentialOf({ name, token, managers = [] }: Login): Credential {
  const credential = readToken(token, `the login ${name}`);
  return { ...credential, managers: usableAddresses([...credential.managers, ...managers]) };
}

function loginSource(login: Login): CredentialSource {
  return {
    origin: 'login',
    name: login.name,
    find: async () => credentialOf(login),
    remember: (_, managers) =>
      changeLogins(({ clusters }) => {
        for (const saved of clusters) if (saved.token === login.token) saved.managers = managers;
        // A failure to save is harmless: the next command learns the managers again.
      }).catch(() => undefined),
  };
}

function localSource(dataDir: string): CredentialSource {
  const file = localTokenFile(dataDir);
  const find = async (): Promise<Credential> => {
    const token = await readFile(file, 'utf8').catch(async (error: unknown) => {
      throw explainUnreadable(error, dataDir, await knownClusters(dataDir));
    });
    return readToken(token, file);
  };
  return { origin: 'local', find, remember: rememberInCache };
}

/**
 * In order of precedence: `--cluster`, BERTH_TOKEN, a named data directory, BERTH_CLUSTER, the current login, and this
 * machine's manager.
 */
export async function chooseSource(
  { cluster, dataDir, isLocal }: ClusterSelection,
  env: NodeJS.ProcessEnv,
): Promise<CredentialSource> {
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

// A token lists only the managers that existed when it was made, so later ones are cached for each cluster. The cache
// is only a convenience, and a failure to read or write it is ignored.

function cacheFileOf({ caHash }: Credential): string {
  return join(userFolder('CACHE'), 'managers', sha256(caHash));
}

async function withKnownManagers(credential: Credential): Promise<Credential> {
  const known = await readFile(cacheFileOf(credential), 'utf8').catch(() => '');
  return { ...credential, managers: usableAddresses([...credential.managers, ...known.split(/\s+/).filter(Boolean)]) };
}

/** Writes synchronously, because the command may be about to exit. */
async function rememberInCache(credential: Credential, managers: string[]): Promise<void> {
  const file = cacheFileOf(credential);
  try {
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, `${managers.join('\n')}\n`);
  } catch {
    // The next command learns them again.
  }
}
