import type Docker from 'dockerode';
import type { Clock } from '../../shared/util/clock.ts';
import { ApiError, chooseApiVersion, DockerApi, PING_TIMEOUT_MS } from './api.ts';
import type { EngineFacts, Owner } from './engine.ts';
import { lansOf } from './lans.ts';

type List = string[] | null | undefined;

/** The parts of `/info` that are read. */
export interface EngineInfo {
  Name: string;
  SystemTime: string;
  Labels: List;
  OperatingSystem?: string;
  SecurityOptions?: List;
  DockerRootDir: string;
  MemoryLimit?: boolean;
  IPv4Forwarding?: boolean;
  FirewallBackend?: { Driver?: string };
  DefaultAddressPools?: { Base: string; Size: number }[] | null;
  Plugins?: { Volume: List; Network: List; Log: List };
  Runtimes?: Record<string, unknown> | null;
  RegistryConfig?: {
    InsecureRegistryCIDRs: List;
    IndexConfigs?: Record<string, { Secure: boolean }> | null;
    Mirrors: List;
  } | null;
}

interface Plugin {
  Name: string;
  Enabled: boolean;
  Config: { Interface: { Types: List } };
}

/** Asks the engine's version, and speaks that from then on. */
export async function greet(api: DockerApi): Promise<Docker.DockerVersion> {
  const version = await api.call<Docker.DockerVersion>({ method: 'GET', path: '/version', timeoutMs: PING_TIMEOUT_MS });
  api.version = chooseApiVersion(version);
  return version;
}

export function infoOf(api: DockerApi): Promise<EngineInfo> {
  return api.call({ method: 'GET', path: '/info' });
}

/** `/info` leaves an installed plugin out until something has used it. A proxy in front of the engine may forbid this call. */
async function enabledPlugins(api: DockerApi): Promise<Plugin[]> {
  try {
    const all = await api.call<Plugin[] | null>({ method: 'GET', path: '/plugins' });
    return (all ?? []).filter((plugin) => plugin.Enabled);
  } catch (error) {
    if (error instanceof ApiError && error.status < 500) return [];
    throw error;
  }
}

/** A mirror's URL may hold a login. */
function withoutLogin(url: string): string {
  return url.replace(/\/\/[^/]*@/, '//');
}

export async function describe(
  api: DockerApi,
  version: Docker.DockerVersion,
  owner?: Owner,
): Promise<{ facts: EngineFacts; time: string }> {
  const info = await infoOf(api);
  const installed = await enabledPlugins(api);
  const plugins = (kind: string, builtIn: List): string[] => [
    ...(builtIn ?? []),
    ...installed
      .filter(({ Config }) => Config.Interface.Types?.some((type) => type.startsWith(`docker.${kind}driver/`)))
      .map(({ Name }) => Name),
  ];
  const registries = info.RegistryConfig;
  const insecure = Object.entries(registries?.IndexConfigs ?? {}).filter(([, { Secure }]) => !Secure);
  const facts = {
    version: version.Version,
    os: version.Os,
    arch: version.Arch,
    labels: Object.fromEntries((info.Labels ?? []).map((pair) => [pair.split('=')[0], pair.replace(/^[^=]*=?/, '')])),
    plugins: {
      volume: plugins('volume', info.Plugins?.Volume),
      network: plugins('network', info.Plugins?.Network),
      log: plugins('log', info.Plugins?.Log),
    },
    runtimes: Object.keys(info.Runtimes ?? {}),
    insecureRegistries: [...insecure.map(([name]) => name), ...(registries?.InsecureRegistryCIDRs ?? [])],
    mirrors: (registries?.Mirrors ?? []).map(withoutLogin),
    lans: await lansOf(api, info.DefaultAddressPools ?? [], owner),
  };
  return { facts, time: info.SystemTime };
}

/** Of the engine that `DOCKER_HOST` names. */
export async function describeOnce(clock: Clock): Promise<EngineFacts> {
  const api = new DockerApi({}, clock, new AbortController().signal);
  return (await describe(api, await greet(api))).facts;
}
