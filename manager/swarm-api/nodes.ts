import type { ManagerView } from '../../shared/api/managers.ts';
import { DEFAULT_PORT, formatAddress, parseAddress } from '../../shared/util/address.ts';
import { byName } from '../../shared/util/text.ts';
import type { Node } from '../core/state/records.ts';
import { unameMachineOf } from '../dispatcher/templates.ts';
import { type ClusterSnapshot, type Collection, exactlyOne, metaOf } from './collection.ts';
import { int64, nanos } from './encoding.ts';
import { Filters } from './filters.ts';

const PLUGIN_TYPES = { log: 'Log', network: 'Network', volume: 'Volume' } as const;

/** A node that has never connected has no hostname yet, so its name is used. */
function hostnameOf({ hostname, name }: Node): string {
  return hostname || name;
}

/** Whether a manager runs on this node. They are separate programs, so only an address or a hostname can show it. */
export function runsOn({ addresses }: ManagerView, { address, hostname }: Node): boolean {
  return addresses.some((each) => [address, hostname].includes(parseAddress(each).host));
}

function managerStatusOf({ managers, hostname }: ClusterSnapshot, node: Node): object | undefined {
  if (node.role !== 'manager') return undefined;
  const isOnly = managers.length === 1 && node.hostname === hostname;
  const manager = isOnly ? managers[0] : managers.find((each) => runsOn(each, node));
  const isUp = manager ? manager.role !== 'down' : node.status === 'ready';
  const address = (manager ?? managers[0])?.addresses[0];
  const port = address === undefined ? DEFAULT_PORT : parseAddress(address).port;
  return {
    Leader: manager?.role === 'leader' || undefined,
    Reachability: isUp ? 'reachable' : 'unreachable',
    Addr: formatAddress({ host: node.address, port }),
  };
}

export function genericResourcesOf(
  counts?: Record<string, number>,
  ids?: Record<string, string[]>,
): object[] | undefined {
  const all = Object.entries({ ...counts, ...ids }).flatMap(([Kind, amount]): object[] =>
    typeof amount === 'number'
      ? [{ DiscreteResourceSpec: { Kind, Value: int64(amount) } }]
      : amount.map((Value) => ({ NamedResourceSpec: { Kind, Value } })),
  );
  return all.length > 0 ? all : undefined;
}

function present(cluster: ClusterSnapshot, node: Node): object {
  const {
    platform,
    cpus,
    memoryBytes = 0,
    genericResources,
    namedResources,
    attributes,
    engineLabels = {},
    plugins,
  } = node.fingerprint;
  return {
    ...metaOf(cluster, node.id),
    Spec: {
      Name: node.name === hostnameOf(node) ? undefined : node.name,
      Labels: node.labels,
      Role: node.role,
      Availability: node.availability,
    },
    Description: {
      Hostname: hostnameOf(node),
      Platform: { Architecture: platform && unameMachineOf(platform), OS: platform?.os },
      Resources: {
        NanoCPUs: nanos(cpus, 1e9),
        MemoryBytes: int64(memoryBytes),
        GenericResources: genericResourcesOf(genericResources, namedResources),
      },
      Engine: {
        EngineVersion: attributes?.['engine.version'],
        Labels: Object.keys(engineLabels).length > 0 ? engineLabels : undefined,
        Plugins: (['log', 'network', 'volume'] as const).flatMap((kind) =>
          (plugins?.[kind] ?? []).map((Name) => ({ Type: PLUGIN_TYPES[kind], Name })),
        ),
      },
    },
    Status: { State: node.status, Addr: node.address },
    ManagerStatus: managerStatusOf(cluster, node),
  };
}

export function findNode({ state }: ClusterSnapshot, term: string): Node {
  const known = state.nodes.get(term) ?? state.nodesByName.get(term);
  if (known) return known;
  const all = [...state.nodes.values()];
  const named = all.filter(({ hostname }) => hostname === term);
  return exactlyOne('node', term, named.length > 0 ? named : all.filter(({ id }) => id.startsWith(term)));
}

export const NODES: Collection<Node> = {
  select({ state }, query) {
    const filters = new Filters(query, ['id', 'name', 'label', 'node.label', 'role', 'membership']);
    filters.choose('role', ['manager', 'worker']);
    filters.choose('membership', ['accepted', 'pending']);
    const passes = (node: Node): boolean =>
      filters.begins('id', node.id) &&
      filters.begins('name', node.hostname, node.name) &&
      filters.labelled('label', node.fingerprint.engineLabels ?? {}) &&
      filters.labelled('node.label', node.labels) &&
      filters.is('role', node.role) &&
      filters.is('membership', 'accepted');
    return [...state.nodes.values()].filter(passes).sort(byName);
  },
  find: findNode,
  presenter: (cluster) => (node) => present(cluster, node),
};
