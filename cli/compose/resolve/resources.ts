import type { Budget } from '../limits.ts';
import { didYouMean, type Node } from '../tree.ts';

type References = (service: Node) => [name: string, at: Node][];

const sources = (items: Node[]): [string, Node][] =>
  items.flatMap((item) => {
    const source = item.get('source');
    return source ? [[source.text, source]] : [];
  });
const itemsOf = (node: Node | undefined, key: string): Node[] => node?.get(key)?.items ?? [];

/** The top-level sections, and how a service refers to their entries. */
const SECTIONS: Record<string, References> = {
  networks: (service) => service.get('networks')?.entries ?? [],
  volumes: (service) => sources(itemsOf(service, 'volumes').filter((mount) => mount.get('type')?.text === 'volume')),
  secrets: (service) => sources([...itemsOf(service, 'secrets'), ...itemsOf(service.get('build'), 'secrets')]),
  configs: (service) => sources(itemsOf(service, 'configs')),
  models: (service) => service.get('models')?.entries ?? [],
};

/** Keeps the networks, volumes and so on that an active service uses, each with the name that Docker knows it by. */
export function resolveResources(project: Node, stack: string, budget: Budget): Node {
  let resolved = project;
  for (const [section, references] of Object.entries(SECTIONS)) {
    const written = project.get(section) ?? project.imply({});
    const declared = section === 'networks' ? written.defaults({ default: {} }) : written;
    const used = new Map<string, Node>();
    for (const [, service] of project.get('services')?.entries ?? []) {
      for (const [key, at] of references(service)) {
        const resource = declared.get(key);
        if (!resource) {
          const hint = didYouMean(
            key,
            declared.entries.map(([other]) => other),
          );
          return at.failAtKey(`${at.shown(key)} is not declared under the top-level "${section}"${hint}`);
        }
        // Every mount carries its volume's options and labels.
        if (section === 'volumes') budget.spendCopy(at, resource);
        if (!used.has(key)) used.set(key, complete(resource, section, key, stack));
      }
    }
    resolved = resolved.set({ [section]: used.size > 0 ? written.with(used) : undefined });
  }
  return resolved;
}

function complete(resource: Node, section: string, key: string, stack: string): Node {
  if (section === 'models') return resource;
  const external = resource.get('external')?.data === true;
  if (!external && (section === 'secrets' || section === 'configs')) {
    const origins = section === 'secrets' ? ['file', 'environment'] : ['file', 'environment', 'content'];
    const isHeldElsewhere = resource.get('driver') ?? resource.get('x-berth')?.get('version');
    if (!isHeldElsewhere && origins.filter((origin) => resource.get(origin)).length !== 1) {
      resource.failAtKey(`needs exactly one of ${origins.join(', ')}, or "external: true"`);
    }
  }
  const name = external ? key : `${stack}_${key}`;
  return resource.defaults(section === 'networks' ? { name, ipam: {} } : { name });
}
