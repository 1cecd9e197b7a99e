import type {
  Endpoint,
  NetworkMessage,
  NetworkService,
  NetworkSettings,
  Peer,
} from '../../../shared/protocol/network.ts';
import { sameContent } from '../../../shared/util/canonical.ts';

export type Update = Pick<NetworkMessage, 'full' | 'settings' | 'peers' | 'services' | 'endpoints' | 'removed'>;

/** Maps each key to a set of values. A key is deleted with its last value. */
class Index {
  private readonly sets = new Map<string, Set<string>>();

  get(key: string): string[] {
    return [...(this.sets.get(key) ?? [])];
  }

  mark(key: string, value: string, isIn: boolean): void {
    const set = this.sets.get(key) ?? new Set();
    if (isIn) set.add(value);
    else set.delete(value);
    if (set.size > 0) this.sets.set(key, set);
    else this.sets.delete(key);
  }
}

export function isEmpty({ full, settings, peers, services, endpoints, removed }: Update): boolean {
  const lists = [peers, services, endpoints, ...Object.values(removed)];
  return !full && !settings && lists.every((list) => list.length === 0);
}

/** What the managers have told this node about the cluster network, with the indexes that DNS needs. */
export class View {
  settings: NetworkSettings | undefined;
  readonly peers = new Map<string, Peer>();
  readonly services = new Map<string, NetworkService>();
  readonly endpoints = new Map<string, Endpoint>();
  /** The peers that don't answer this node's probes. It is replaced, never changed. */
  unreachable: ReadonlySet<string> = new Set();
  private readonly servicesByAlias = new Index();
  private readonly servicesByAddress = new Index();
  private readonly tasksByAddress = new Index();
  private readonly tasksByService = new Index();
  private readonly tasksByName = new Index();

  /**
   * Applies an update, and returns the part that changed something. The result is `full` only if the node has left the
   * network.
   */
  apply(update: Update): Update {
    const isLeaving = update.full && !update.settings;
    const wasOn = this.settings !== undefined;
    const settings = update.settings && !sameContent(update.settings, this.settings) ? update.settings : undefined;
    this.settings = isLeaving ? undefined : (update.settings ?? this.settings);
    const merge = <Item>(
      all: Map<string, Item>,
      [given, removed]: [Item[], string[]],
      keyOf: (item: Item) => string,
      index: (item: Item, isIn: boolean) => void,
    ): [Item[], string[]] => {
      const items = new Map(this.settings ? given.map((item) => [keyOf(item), item]) : []);
      const gone = (update.full ? [...all.keys()] : removed).filter((key) => all.has(key) && !items.has(key));
      const changed = [...items.values()].filter((item) => !sameContent(item, all.get(keyOf(item))));
      for (const key of [...gone, ...changed.map(keyOf)]) {
        const old = all.get(key);
        if (old) index(old, false);
        all.delete(key);
      }
      for (const item of changed) {
        all.set(keyOf(item), item);
        index(item, true);
      }
      return [changed, gone];
    };
    const [peers, gonePeers] = merge(
      this.peers,
      [update.peers, update.removed.peers],
      ({ nodeId }) => nodeId,
      () => undefined,
    );
    const [services, goneServices] = merge(
      this.services,
      [update.services, update.removed.services],
      ({ name }) => name,
      (service, isIn) => this.indexService(service, isIn),
    );
    const [endpoints, goneEndpoints] = merge(
      this.endpoints,
      [update.endpoints, update.removed.endpoints],
      ({ taskId }) => taskId,
      (endpoint, isIn) => this.indexEndpoint(endpoint, isIn),
    );
    const removed = { peers: gonePeers, services: goneServices, endpoints: goneEndpoints };
    return { full: isLeaving && wasOn, settings, peers, services, endpoints, removed };
  }

  whole(): Update {
    return {
      full: true,
      settings: this.settings,
      peers: [...this.peers.values()],
      services: [...this.services.values()],
      endpoints: [...this.endpoints.values()],
      removed: { peers: [], services: [], endpoints: [] },
    };
  }

  /** `alias` must be in lower case. */
  servicesCalled(network: string, alias: string): NetworkService[] {
    return this.servicesByAlias.get(`${network} ${alias}`).flatMap((name) => this.services.get(name) ?? []);
  }

  /** `name` must be in lower case. */
  endpointsCalled(network: string, name: string): Endpoint[] {
    const named = this.tasksByName.get(name).flatMap((id) => this.endpoints.get(id) ?? []);
    return named.filter(({ networks }) => networks.includes(network));
  }

  serviceAt(address: string): NetworkService | undefined {
    return this.services.get(this.servicesByAddress.get(address).at(-1) ?? '');
  }

  endpointAt(address: string): Endpoint | undefined {
    return this.endpoints.get(this.tasksByAddress.get(address).at(-1) ?? '');
  }

  endpointsOf(service: string): Endpoint[] {
    return this.tasksByService.get(service).flatMap((id) => this.endpoints.get(id) ?? []);
  }

  private indexEndpoint({ taskId, address, service, names = [], fullHostname }: Endpoint, isIn: boolean): void {
    this.tasksByAddress.mark(address, taskId, isIn);
    this.tasksByService.mark(service, taskId, isIn);
    for (const name of fullHostname ? [...names, fullHostname] : names)
      this.tasksByName.mark(name.toLowerCase(), taskId, isIn);
  }

  private indexService({ name, address, networks }: NetworkService, isIn: boolean): void {
    if (address) this.servicesByAddress.mark(address, name, isIn);
    for (const network of networks) {
      for (const alias of [name, ...network.aliases])
        this.servicesByAlias.mark(`${network.name} ${alias.toLowerCase()}`, name, isIn);
    }
  }
}

/** Whether all that a change says is that some tasks are serving. Until it is applied, those get no connections. */
export function onlyAddsServers(change: Update): boolean {
  return change.endpoints.every(({ isServing }) => isServing) && isEmpty({ ...change, endpoints: [] });
}
