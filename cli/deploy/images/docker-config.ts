// What a deploy takes from Docker's client config: registry logins and proxies.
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

/** The key under which Docker stores the login for Docker Hub. */
const HUB_KEY = 'https://index.docker.io/v1/';
const HUB_HOSTS = ['index.docker.io', 'registry-1.docker.io'];
/** This is long because a credential helper may prompt for a passphrase or a fingerprint. */
const HELPER_TIMEOUT_MS = 60_000;
const TOKEN_USER = '<token>';

const OptionalText = z.string().nullish();
const Auth = z.object({
  auth: OptionalText,
  username: OptionalText,
  password: OptionalText,
  identitytoken: OptionalText,
});
const Proxies = z.object({
  httpProxy: OptionalText,
  httpsProxy: OptionalText,
  noProxy: OptionalText,
  ftpProxy: OptionalText,
  allProxy: OptionalText,
});
const DockerConfig = z.object({
  auths: z.record(z.string(), Auth).nullish(),
  credsStore: OptionalText,
  credHelpers: z.record(z.string(), z.string()).nullish(),
  currentContext: OptionalText,
  proxies: z.record(z.string(), Proxies.nullable()).nullish(),
});
const HelperAnswer = z.object({ Username: z.string(), Secret: z.string() });

export type DockerConfig = z.infer<typeof DockerConfig> & {
  /** The user that this config's credential helpers run as. If unset, they run as this process's user. */
  owner?: SudoUser;
};
type Warn = (warning: string) => void;

export interface DockerConfigs {
  /** The config that `docker` reads when Berth starts it. */
  own: DockerConfig;
  /** Where logins and proxies are looked for, in order. */
  all: DockerConfig[];
}

async function parse(source: string, read: () => Promise<string | undefined>, warn: Warn): Promise<DockerConfig> {
  try {
    return DockerConfig.parse(JSON.parse((await read())?.trim() || '{}'));
  } catch (error) {
    // The parser's own message is dropped, because it could quote a password.
    const cause = (error as NodeJS.ErrnoException).code ?? "it is not in Docker's format";
    warn(`${source} can't be read (${cause}), so nothing in it is used`);
    return {};
  }
}

/** Reads `DOCKER_AUTH_CONFIG` and then `config.json`. Under sudo, the calling user's config comes before root's. */
export async function readDockerConfigs(env: Environment, warn: Warn): Promise<DockerConfigs> {
  const user = await sudoUser(env);
  const ownPath = join(env.DOCKER_CONFIG || join(env.HOME || homedir(), '.docker'), 'config.json');
  const userPath = user && !env.DOCKER_CONFIG ? join(user.home, '.docker', 'config.json') : undefined;
  const read = async (path: string): Promise<DockerConfig> => {
    const config = await parse(path, () => readFileIfThere(path), warn);
    // A user's helpers run as that user: only then can they reach the keyring, and root must not run a program that a
    // user's file names.
    const isUsers = user && (path === userPath || (await stat(path).catch(() => undefined))?.uid === user.uid);
    return isUsers ? { ...config, owner: user } : config;
  };
  const { auths } = await parse('DOCKER_AUTH_CONFIG', async () => env.DOCKER_AUTH_CONFIG, warn);
  const users = userPath && userPath !== ownPath ? [await read(userPath)] : [];
  const own = await read(ownPath);
  return { own, all: [{ auths }, ...users, own] };
}

/** Finds a registry's entry. The keys are host names or, if an older Docker wrote them, URLs. */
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
    const { Username, Secret } = HelperAnswer.parse(JSON.parse(stdout));
    if (!Secret) return undefined;
    return RegistryLogin.parse(
      Username === TOKEN_USER ? { identityToken: Secret } : { username: Username, password: Secret },
    );
  } catch {
    // The helper's output is never quoted, because it may hold the secret.
    const why = cause.includes(`no ${program} on`) ? 'it is not on the PATH' : `try: echo ${server} | ${program} get`;
    warn(`${program} gave no login for ${server} (${why})`);
    return undefined;
  }
}

/** Looks for a login in Docker's order: the registry's own helper, then the default store, then the file. */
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

/** The logins for these registries, each from the first config that has one. */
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
interface SudoUser {
  uid: number;
  gid: number;
  home: string;
  /** The environment for a program run as this user. Keyrings are found by variables that sudo has replaced. */
  env: Environment;
}

async function sudoUser(env: Environment): Promise<SudoUser | undefined> {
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

/**
 * The config's `proxies` as the variables that Compose gives each container, in both upper and lower case. An entry for
 * the local engine's address wins over `default`.
 */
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

/**
 * Adds the proxy variables to a service. The Compose file's own win, and one named there without a value stays unset.
 */
export function withProxies(service: ServiceSpec, variables: [string, string][], { project }: LocalStack): ServiceSpec {
  const written = project.tree.get('services')?.get(service.name)?.get('environment');
  const added = variables.filter(([name]) => !written?.get(name));
  if (added.length === 0) return service;
  const { container } = service.task;
  const environment = { ...Object.fromEntries(added), ...container.environment };
  return { ...service, task: { ...service.task, container: { ...container, environment } } };
}
