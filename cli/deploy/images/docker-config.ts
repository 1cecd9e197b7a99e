import { stat } from 'node:fs/promises';
import { homedir } from 'node:os';
import { delimiter, join } from 'node:path';
import { z } from 'zod';
import { RegistryLogin, type RegistryLogins } from '../../../shared/model/image.ts';
import { DOCKER_HUB } from '../../../shared/model/image-reference.ts';
import type { ServiceSpec } from '../../../shared/model/spec.ts';
import { readFileIfThere } from '../../../shared/util/fs.ts';
import type { LocalStack } from '../../compose/translate/draft.ts';
import type { LocalEngine } from './docker.ts';
import { type Environment, runProgram } from './docker.ts';

/** What Docker files Docker Hub's login under. */
const HUB_KEY = 'https://index.docker.io/v1/';
const HUB_HOSTS = ['index.docker.io', 'registry-1.docker.io'];
/** A helper may ask for a passphrase or a fingerprint. */
const HELPER_TIMEOUT_MS = 60_000;
const TOKEN_USER = '<token>';

const Words = z.string().nullish();
const Auth = z.object({ auth: Words, username: Words, password: Words, identitytoken: Words });
const Proxies = z.object({ httpProxy: Words, httpsProxy: Words, noProxy: Words, ftpProxy: Words, allProxy: Words });
const DockerConfig = z.object({
  auths: z.record(z.string(), Auth).nullish(),
  credsStore: Words,
  credHelpers: z.record(z.string(), z.string()).nullish(),
  currentContext: Words,
  proxies: z.record(z.string(), Proxies.nullable()).nullish(),
});
const Helped = z.object({ Username: z.string(), Secret: z.string() });

export type DockerConfig = z.infer<typeof DockerConfig> & {
  /** Who its credential helpers run as. Left out: whoever runs this command. */
  owner?: SudoUser;
};
type Warn = (warning: string) => void;

export interface DockerConfigs {
  /** The one that the `docker` command reads when this one starts it. */
  own: DockerConfig;
  /** Where logins and proxies are looked for, in order. */
  all: DockerConfig[];
}

async function parse(source: string, read: () => Promise<string | undefined>, warn: Warn): Promise<DockerConfig> {
  try {
    return DockerConfig.parse(JSON.parse((await read())?.trim() || '{}'));
  } catch (error) {
    // A parser's message would quote the file.
    const cause = (error as NodeJS.ErrnoException).code ?? "it is not in Docker's format";
    warn(`${source} can't be read (${cause}), so nothing in it is used`);
    return {};
  }
}

/** `DOCKER_AUTH_CONFIG`, and then `config.json`. Under sudo, the user's own comes before root's. */
export async function readDockerConfigs(env: Environment, warn: Warn): Promise<DockerConfigs> {
  const user = await sudoUser(env);
  const ownPath = join(env.DOCKER_CONFIG || join(env.HOME || homedir(), '.docker'), 'config.json');
  const userPath = user && !env.DOCKER_CONFIG ? join(user.home, '.docker', 'config.json') : undefined;
  const read = async (path: string): Promise<DockerConfig> => {
    const config = await parse(path, () => readFileIfThere(path), warn);
    // A helper finds the user's keyring only as that user, and root runs no program that a user's file names.
    const isUsers = user && (path === userPath || (await stat(path).catch(() => undefined))?.uid === user.uid);
    return isUsers ? { ...config, owner: user } : config;
  };
  const { auths } = await parse('DOCKER_AUTH_CONFIG', async () => env.DOCKER_AUTH_CONFIG, warn);
  const users = userPath && userPath !== ownPath ? [await read(userPath)] : [];
  const own = await read(ownPath);
  return { own, all: [{ auths }, ...users, own] };
}

/** Keys are hosts or, from older clients, URLs. */
function entryFor<Value>(
  entries: Record<string, Value> | null | undefined,
  registry: string,
): [string, Value] | undefined {
  const all = Object.entries(entries ?? {});
  const hostOf = (key: string): string => {
    const [host = ''] = key.replace(/^https?:\/\//, '').split('/');
    return HUB_HOSTS.includes(host) ? DOCKER_HUB : host;
  };
  // Docker Desktop keeps other tokens under paths below Docker Hub's key.
  const isOwn = ([key]: [string, Value]): boolean =>
    hostOf(key) === registry && !(key.startsWith(HUB_KEY) && key !== HUB_KEY);
  return all.find(([key]) => key === (registry === DOCKER_HUB ? HUB_KEY : registry)) ?? all.find(isOwn);
}

function fromFile({ auth, username, password, identitytoken }: z.infer<typeof Auth>): RegistryLogin | undefined {
  const [, user = username, secret = password] =
    /^(.*?):(.*)$/s.exec(Buffer.from(auth ?? '', 'base64').toString()) ?? [];
  if (identitytoken) return { identityToken: identitytoken };
  return user && secret ? { username: user, password: secret } : undefined;
}

async function fromHelper(
  helper: string,
  server: string,
  owner: SudoUser | undefined,
  env: Environment,
  warn: Warn,
): Promise<RegistryLogin | undefined> {
  const program = `docker-credential-${helper}`;
  const options = { timeoutMs: HELPER_TIMEOUT_MS, input: server, uid: owner?.uid, gid: owner?.gid };
  const { ok, stdout, cause } = await runProgram(program, ['get'], owner?.env ?? env, options);
  if (!ok && /credentials not found/i.test(stdout + cause)) return undefined;
  try {
    const { Username, Secret } = Helped.parse(JSON.parse(stdout));
    if (!Secret) return undefined;
    return RegistryLogin.parse(
      Username === TOKEN_USER ? { identityToken: Secret } : { username: Username, password: Secret },
    );
  } catch {
    // Nothing that it printed is repeated, since that may hold the secret.
    const why = cause.includes(`no ${program} on`) ? 'it is not on the PATH' : `try: echo ${server} | ${program} get`;
    warn(`${program} gave no login for ${server} (${why})`);
    return undefined;
  }
}

/** As Docker finds them: a registry's own helper, else the store, else the file. */
async function loginIn(
  config: DockerConfig,
  registry: string,
  env: Environment,
  warn: Warn,
): Promise<RegistryLogin | undefined> {
  const [filedAs, auth] = entryFor(config.auths, registry) ?? [];
  const helper = entryFor(config.credHelpers, registry)?.[1] ?? config.credsStore;
  const server = registry === DOCKER_HUB ? HUB_KEY : (filedAs ?? registry);
  return (helper && (await fromHelper(helper, server, config.owner, env, warn))) || (auth && fromFile(auth));
}

/** Each from the first config that has one. */
export async function loginsFor(
  registries: string[],
  configs: DockerConfig[],
  env: Environment,
  warn: Warn,
): Promise<RegistryLogins> {
  const logins: [string, RegistryLogin][] = [];
  for (const registry of new Set(registries)) {
    let login: RegistryLogin | undefined;
    for (const config of configs) login ??= await loginIn(config, registry, env, warn);
    if (login) logins.push([registry, login]);
  }
  return Object.fromEntries(logins);
}

const LOOK_UP_TIMEOUT_MS = 10_000;

/** The user who has run this command with sudo. */
export interface SudoUser {
  uid: number;
  gid: number;
  home: string;
  /** For a program that runs as this user. A keyring is found by these, and sudo has replaced them. */
  env: Environment;
}

export async function sudoUser(env: Environment): Promise<SudoUser | undefined> {
  const [uid, gid] = [Number(env.SUDO_UID), Number(env.SUDO_GID || Number.NaN)];
  if (process.getuid?.() !== 0 || !Number.isInteger(uid) || uid <= 0 || !Number.isInteger(gid)) return undefined;
  const { stdout } = await runProgram('getent', ['passwd', String(uid)], env, { timeoutMs: LOOK_UP_TIMEOUT_MS });
  // macOS has no getent, and its sudo keeps HOME.
  const home = stdout.split(':')[5] || env.HOME;
  if (!home) return undefined;
  const own = {
    HOME: home,
    USER: env.SUDO_USER,
    LOGNAME: env.SUDO_USER,
    PATH: [env.PATH ?? [], join(home, '.local/bin'), join(home, 'bin')].flat().join(delimiter),
    XDG_RUNTIME_DIR: `/run/user/${uid}`,
  };
  return { uid, gid, home, env: { ...env, ...own } };
}

/** Each is set in upper and in lower case. An entry for the local engine's address comes before `default`. */
export async function proxyVariables(configs: DockerConfig[], engine: LocalEngine): Promise<[string, string][]> {
  const proxies = configs.map((config) => config.proxies ?? {}).find((each) => Object.keys(each).length > 0) ?? {};
  const isByHost = Object.keys(proxies).some((key) => key !== 'default');
  const chosen = (isByHost ? proxies[await engine.host()] : undefined) ?? proxies.default;
  const values = {
    HTTP_PROXY: chosen?.httpProxy,
    HTTPS_PROXY: chosen?.httpsProxy,
    NO_PROXY: chosen?.noProxy,
    FTP_PROXY: chosen?.ftpProxy,
    ALL_PROXY: chosen?.allProxy,
  };
  return Object.entries(values).flatMap(([name, value]) =>
    value ? [name, name.toLowerCase()].map((spelling): [string, string] => [spelling, value]) : [],
  );
}

/** The file's own variables win, and one that it names without a value stays unset. */
export function withProxies(service: ServiceSpec, variables: [string, string][], { project }: LocalStack): ServiceSpec {
  const written = project.tree.get('services')?.get(service.name)?.get('environment');
  const added = variables.filter(([name]) => !written?.get(name));
  if (added.length === 0) return service;
  const { container } = service.task;
  const environment = { ...Object.fromEntries(added), ...container.environment };
  return { ...service, task: { ...service.task, container: { ...container, environment } } };
}
