import { byName } from '../../shared/util/text.ts';
import { blockOf, planOf } from '../core/network/addresses.ts';
import type { Network } from '../core/state/network.ts';
import type { State } from '../core/state/state.ts';
import { type ClusterSnapshot, type Collection, exactlyOne, metaOf } from './collection.ts';
import { idOf, NAMESPACE_LABEL, NEVER } from './encoding.ts';
import { Filters } from './filters.ts';
import { DockerError } from './http.ts';

/** What Swarm calls a network that spans the nodes, and what tools look for. */
const DRIVER = 'overlay';

/** Every cluster network has its addresses from the one range. */
export function inRange(state: State, address: string): string {
  return `${address}/${blockOf(planOf(state).range).prefix}`;
}

function labelsOf({ stack }: Network): Record<string, string> {
  return stack === undefined ? {} : { [NAMESPACE_LABEL]: stack };
}

/** A network as it appears inside a task. */
export function attachedNetwork(cluster: ClusterSnapshot, name: string): object {
  const { state } = cluster;
  // A stack's network is gone before its last tasks have stopped.
  const network = state.network.networks.get(name) ?? { name };
  return {
    ...metaOf(cluster, idOf('network', name)),
    Spec: {
      Name: name,
      Labels: labelsOf(network),
      DriverConfiguration: { Name: DRIVER },
      Internal: network.internal,
      Scope: 'swarm',
    },
    DriverState: { Name: DRIVER },
    IPAMOptions: { Driver: { Name: 'default' }, Configs: [{ Subnet: planOf(state).range }] },
  };
}

function present(state: State, network: Network): object {
  return {
    Name: network.name,
    Id: idOf('network', network.name),
    Created: NEVER,
    Scope: 'swarm',
    Driver: DRIVER,
    EnableIPv4: true,
    EnableIPv6: false,
    IPAM: { Driver: 'default', Options: null, Config: [{ Subnet: planOf(state).range }] },
    Internal: network.internal === true,
    Attachable: false,
    Ingress: false,
    ConfigFrom: { Network: '' },
    ConfigOnly: false,
    Containers: null,
    Options: {},
    Labels: labelsOf(network),
  };
}

function readDangling(filters: Filters): boolean | undefined {
  const [value, second] = filters.get('dangling');
  if (second !== undefined) throw new DockerError(400, 'got more than one value for filter key "dangling"');
  if (value === undefined) return undefined;
  if (/^(0|1|true|false)$/.test(value)) return value === '1' || value === 'true';
  throw new DockerError(400, `invalid value for filter 'dangling', must be "true" (or "1"), or "false" (or "0")`);
}

export const NETWORKS: Collection<Network> = {
  select({ state }, query) {
    const filters = new Filters(query, ['id', 'name', 'label', 'driver', 'scope', 'type', 'dangling']);
    const wrong = filters.get('type').find((type) => type !== 'builtin' && type !== 'custom');
    if (wrong !== undefined) throw new DockerError(400, `invalid filter: 'type'='${wrong}'`);
    const [hasId, hasName, dangling] = [filters.matcher('id'), filters.matcher('name'), readDangling(filters)];
    const passes = (network: Network): boolean =>
      hasId(idOf('network', network.name)) &&
      hasName(network.name) &&
      filters.labelled('label', labelsOf(network), 'engine') &&
      filters.is('driver', DRIVER) &&
      filters.is('scope', 'swarm') &&
      filters.is('type', 'custom') &&
      dangling !== state.network.specsByNetwork.of(network.name).size > 0;
    return [...state.network.networks.values()].filter(passes).sort(byName);
  },
  find({ state: { network } }, term, query) {
    if ((query.get('scope') || 'swarm') !== 'swarm') return exactlyOne<Network>('network', term, []);
    const hasId = ({ name }: Network): boolean => idOf('network', name).startsWith(term);
    return network.networks.get(term) ?? exactlyOne('network', term, [...network.networks.values()].filter(hasId));
  },
  presenter:
    ({ state }) =>
    (network) =>
      present(state, network),
};
