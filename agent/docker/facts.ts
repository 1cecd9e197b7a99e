// What the node's fingerprint says of its engine: version, plugins, registries and LAN networks.

import type Docker from 'dockerode';
import type { Clock } from '../../shared/util/clock.ts';
import { DockerClient, type EngineInfo, type PluginInfo } from './client.ts';
import type { DeclaredResources, EngineFacts, Owner } from './engine.ts';
import { ApiError } from './errors.ts';
import { lansOf } from './lans.ts';

/**
 * `docker info` leaves an installed plugin out until something has used it, so the plugins are listed too. A proxy in
 * front of the engine may forbid that call.
 */
async function enabledPlugins(api: DockerClient): Promise<PluginInfo[]> {
  try {
    return (await api.listPlugins()).filter((plugin) => plugin.Enabled);
  } catch (error) {
    if (error instanceof ApiError && error.status < 500) return [];
    throw error;
  }
}

/** A mirror's URL may hold a user and password, which must not reach the manager. */
function withoutLogin(url: string): string {
  return url.replace(/\/\/[^/]*@/, '//');
}

function genericResourcesOf({ GenericResources }: EngineInfo): DeclaredResources {
  const counts = new Map<string, number>();
  const ids = new Map<string, string[]>();
  for (const { DiscreteResourceSpec: counted, NamedResourceSpec: named } of GenericResources ?? []) {
    if (counted) counts.set(counted.Kind, counted.Value ?? 0);
    if (named) ids.set(named.Kind, [...(ids.get(named.Kind) ?? []), named.Value]);
  }
  return Object.fromEntries<number | string[]>([...counts, ...ids]);
}

/** Gives the engine's facts, and the time on its clock. */
export async function describe(
  api: DockerClient,
  version: Docker.DockerVersion,
  owner?: Owner,
): Promise<{ facts: EngineFacts; time: string }> {
  const info = await api.info();
  const installed = await enabledPlugins(api);
  const plugins = (kind: string, builtIn: string[] | null | undefined): string[] => [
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
    genericResources: genericResourcesOf(info),
    insecureRegistries: [...insecure.map(([name]) => name), ...(registries?.InsecureRegistryCIDRs ?? [])],
    mirrors: (registries?.Mirrors ?? []).map(withoutLogin),
    lans: await lansOf(api, info.DefaultAddressPools ?? [], owner),
  };
  return { facts, time: info.SystemTime };
}

/** The facts of the engine that `DOCKER_HOST` names, for a caller that has no session. */
export async function describeOnce(clock: Clock): Promise<EngineFacts> {
  const api = new DockerClient({}, clock, new AbortController().signal);
  return (await describe(api, await api.negotiateVersion())).facts;
}
