// The `proxies` of Docker's config, which Compose puts into each container's environment.
import type { ServiceSpec } from '../../../shared/model/spec.ts';
import type { LocalStack } from '../../compose/translate/draft.ts';
import type { LocalEngine } from './docker.ts';
import type { DockerConfig } from './docker-config.ts';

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
