import type { Context } from '../context.ts';
import { parseDotenv, parseRawEnv } from '../read/dotenv.ts';
import { isFile, readSource } from '../read/text.ts';
import type { Node } from '../tree.ts';

/** Fills in what a merged service leaves to defaults, to other keys and to other files. */
export async function completeService(written: Node, context: Context): Promise<Node> {
  const withoutZero = (node: Node | undefined, key: string): Node | undefined =>
    node?.get(key)?.text === '0' ? node.set({ [key]: undefined }) : node;
  const service = withoutZero(written, 'shm_size') ?? written;
  const deploy = service.get('deploy')?.defaults({ resources: {}, placement: {} });
  const secrets = service.get('secrets');
  return service
    .set({
      build: completeBuild(service.get('build'), context),
      depends_on: dependencies(service),
      deploy: deploy?.set({
        placement: withoutZero(deploy.get('placement'), 'max_replicas_per_node'),
        replicas: deploy.get('replicas') ?? service.get('scale'),
      }),
      env_file: undefined,
      environment: await environment(service, context),
      label_file: undefined,
      labels: await labels(service, context),
      networks: networks(service),
      secrets: secrets?.with(
        secrets.items.map((secret) => secret.defaults({ target: `/run/secrets/${secret.get('source')?.text}` })),
      ),
    })
    .defaults({ command: null, entrypoint: null });
}

function completeBuild(build: Node | undefined, context: Context): Node | undefined {
  if (!build) return undefined;
  const inline = build.get('dockerfile_inline');
  if (inline && build.get('dockerfile')) inline.failAtKey('"dockerfile" and "dockerfile_inline" exclude each other');
  return build
    .set({ args: build.get('args')?.mapValues((value) => (value.data === null ? undefined : value)) })
    .defaults(inline ? { context: context.dir } : { context: context.dir, dockerfile: 'Dockerfile' });
}

function networks(service: Node): Node | undefined {
  const written = service.get('networks');
  const mode = service.get('network_mode');
  if (!written?.entries.length) return mode || service.get('provider') ? undefined : service.imply({ default: null });
  return mode ? mode.failAtKey('"network_mode" and "networks" exclude each other') : written;
}

/** Linking to a service, or sharing its namespaces or volumes, implies depending on it. */
function dependencies(service: Node): Node | undefined {
  const written = service.get('depends_on');
  const standard = { condition: 'service_started', required: true };
  const all = new Map(written?.mapValues((dependency) => dependency.defaults(standard)).entries);
  const add = (by: Node, name: string | undefined, restart: true | undefined): void => {
    if (name && !all.has(name)) all.set(name, by.imply({ ...standard, restart }));
  };
  for (const link of service.get('links')?.items ?? []) add(link, link.text.split(':')[0], true);
  for (const key of ['network_mode', 'ipc', 'pid', 'uts']) {
    const shared = service.get(key);
    if (shared) add(shared, /^service:(.*)/.exec(shared.text)?.[1], true);
  }
  for (const from of service.get('volumes_from')?.items ?? []) {
    if (!from.text.startsWith('container:')) add(from, from.text.split(':')[0], undefined);
  }
  return all.size > 0 ? (written ?? service.imply(null)).with(all) : undefined;
}

async function environment(service: Node, context: Context): Promise<Node | undefined> {
  const [own, files] = [service.get('environment'), service.get('env_file')];
  if (!files) return own;
  const outer = (name: string): string | undefined => {
    const value = own?.get(name)?.data;
    return context.env.get(name) ?? (typeof value === 'string' ? value : undefined);
  };
  const read = new Map<string, Node>();
  for (const file of files.items) {
    const path = file.get('path') ?? file;
    if (file.get('required')?.data === false && !(await isFile(path.text))) continue;
    const parse = file.get('format') ? parseRawEnv : parseDotenv;
    parse(await readSource(path.text, context, path), read, outer, context);
  }
  return (own ?? files).with(new Map([...read, ...(own?.entries ?? [])]));
}

async function labels(service: Node, context: Context): Promise<Node | undefined> {
  const [own, files] = [service.get('labels'), service.get('label_file')];
  if (!files) return own;
  const read = new Map<string, Node>();
  for (const path of files.items) {
    parseDotenv(await readSource(path.text, context, path), read, () => undefined, context);
  }
  return (own ?? files).with(new Map([...read, ...(own?.entries ?? [])]));
}
