import type { Node } from '../tree.ts';

/** Matches the paths whose keys are names that the user chose. In the paths below, such a name is written `*`. */
const NAMED_BELOW = /^(services|networks|volumes|secrets|configs|models|services\.\*\.(networks|ulimits))$/;

export const SERVICE_PATH = 'services.*';

function below(path: string, key: string): string {
  return path ? `${path}.${NAMED_BELOW.test(path) ? '*' : key}` : key;
}

const REPLACED = new Set(
  ['command', 'entrypoint', 'healthcheck.test', 'ulimits.*', 'x-berth.snapshot.before'].map(
    (key) => `services.*.${key}`,
  ),
);

type Identity = (item: Node) => string;
const field = (item: Node, key: string): string | undefined => item.get(key)?.text;
const itself: Identity = (item) => item.text;
const target: Identity = (item) => field(item, 'target') ?? '';
const grant =
  (folder: string): Identity =>
  (item) =>
    field(item, 'target') ?? `${folder}/${field(item, 'source')}`;

/** Lists in which an entry takes the place of an earlier one with the same identity. */
const SERVICE_LISTS: Record<string, Identity> = {
  'build.extra_hosts': itself,
  'build.tags': itself,
  cap_add: itself,
  cap_drop: itself,
  configs: grant(''),
  devices: target,
  dns: itself,
  dns_opt: itself,
  dns_search: itself,
  env_file: (item) => field(item, 'path') ?? '',
  expose: itself,
  extra_hosts: itself,
  links: itself,
  'networks.*.aliases': itself,
  'networks.*.link_local_ips': itself,
  ports: (item) =>
    [field(item, 'host_ip') ?? '0.0.0.0', field(item, 'published'), target(item), field(item, 'protocol')].join(' '),
  profiles: itself,
  secrets: grant('/run/secrets'),
  security_opt: itself,
  tmpfs: (item) => item.text.split('=', 1).join(),
  volumes: target,
};
const IDENTITIES = new Map(Object.entries(SERVICE_LISTS).map(([key, identity]) => [`services.*.${key}`, identity]));

/**
 * Merges `over` into `base`, which must have been through `settle`. The result keeps the `!reset` and `!override` tags
 * of `over`, since they apply to earlier files too.
 */
export function merge(base: Node | undefined, over: Node, path = ''): Node {
  if (!base || over.tag || REPLACED.has(path)) return over;
  if (path === 'networks.*.ipam.config') return mergeSubnets(base, over);
  if (base.isList && over.isList) return over.with([...base.items, ...over.items]);
  if (!base.isMap) return over;
  if (!over.isMap) return over.data === null ? base : over;
  if (path === 'services.*.logging') {
    // One log driver's options mean nothing to another.
    const [before, after] = [field(base, 'driver'), field(over, 'driver')];
    if (before && after && before !== after) return over;
  }
  const merged = new Map(base.entries);
  for (const [key, value] of over.entries) merged.set(key, merge(base.get(key), value, below(path, key)));
  return over.with(merged);
}

function mergeSubnets(base: Node, over: Node): Node {
  const bySubnet = new Map<string | undefined, Node>();
  for (const pool of [...base.items, ...over.items]) {
    bySubnet.set(field(pool, 'subnet'), merge(bySubnet.get(field(pool, 'subnet')), pool, 'pool'));
  }
  return over.with([...bySubnet.values()]);
}

/** Finishes a merge: drops the values that were reset, removes the tags, and collapses repeated list entries. */
export function settle(node: Node, path = ''): Node {
  const untagged = node.tagged(undefined);
  if (node.isMap) {
    return untagged.mapValues((value, key) => (value.tag === 'reset' ? undefined : settle(value, below(path, key))));
  }
  if (!node.isList) return untagged;
  const items = node.items.filter((item) => item.tag !== 'reset').map((item) => settle(item, `${path}[]`));
  const identity = IDENTITIES.get(path);
  return untagged.with(identity ? [...new Map(items.map((item) => [identity(item), item])).values()] : items);
}
