import { homedir } from 'node:os';
import { join } from 'node:path';
import { z } from 'zod';
import { readFileIfThere } from '../../shared/host/files.ts';
import { DOCKER_HUB } from '../../shared/image-reference.ts';
import { RegistryLogin, type RegistryLogins } from '../../shared/model/image.ts';
import { type Environment, runProgram } from './docker.ts';

/** What Docker files Docker Hub's login under. */
const HUB_KEY = 'https://index.docker.io/v1/';
const HUB_HOSTS = ['index.docker.io', 'registry-1.docker.io'];
/** A helper may ask for a passphrase or a fingerprint. */
const HELPER_TIMEOUT_MS = 60_000;
const TOKEN_USER = '<token>';

const Words = z.string().nullish();
const Auth = z.object({ auth: Words, username: Words, password: Words, identitytoken: Words });
const DockerConfig = z.object({
  auths: z.record(z.string(), Auth).nullish(),
  credsStore: Words,
  credHelpers: z.record(z.string(), z.string()).nullish(),
  currentContext: Words,
});
const Helped = z.object({ Username: z.string(), Secret: z.string() });

export type DockerConfig = z.infer<typeof DockerConfig>;
type Warn = (warning: string) => void;

export async function readDockerConfig(env: Environment, warn: Warn): Promise<DockerConfig> {
  const path = join(env.DOCKER_CONFIG || join(env.HOME || homedir(), '.docker'), 'config.json');
  try {
    return DockerConfig.parse(JSON.parse((await readFileIfThere(path))?.trim() || '{}'));
  } catch (error) {
    // A parser's message would quote the file.
    const cause = (error as NodeJS.ErrnoException).code ?? "it is not in Docker's format";
    warn(`${path} can't be read (${cause}), so no registry login is sent`);
    return {};
  }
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
  env: Environment,
  warn: Warn,
): Promise<RegistryLogin | undefined> {
  const program = `docker-credential-${helper}`;
  const { ok, stdout, cause } = await runProgram(program, ['get'], env, HELPER_TIMEOUT_MS, server);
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
    warn(`${program} gave no login for ${server}, so none is sent (${why})`);
    return undefined;
  }
}

/** As Docker finds them: a registry's own helper, else the store, else the file. */
export async function loginsFor(
  registries: string[],
  config: DockerConfig,
  env: Environment,
  warn: Warn,
): Promise<RegistryLogins> {
  const logins: [string, RegistryLogin][] = [];
  for (const registry of new Set(registries)) {
    const [filedAs, auth] = entryFor(config.auths, registry) ?? [];
    const helper = entryFor(config.credHelpers, registry)?.[1] ?? config.credsStore;
    const server = registry === DOCKER_HUB ? HUB_KEY : (filedAs ?? registry);
    const login = (helper && (await fromHelper(helper, server, env, warn))) || (auth && fromFile(auth));
    if (login) logins.push([registry, login]);
  }
  return Object.fromEntries(logins);
}
