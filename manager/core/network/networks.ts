import type { NetworkRequest, NetworkView } from '../../../shared/model/network.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { didYouMean } from '../../../shared/util/suggest.ts';
import type { Network } from '../state/network.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';

// The commands `berth network ls`, `create` and `rm`.

/** The names of the services on a network, including removed ones whose tasks are still stopping. */
function usersOf({ network }: State, name: string): string[] {
  return [...new Set([...network.specsByNetwork.of(name).keys(), ...network.listingsByNetwork.of(name).keys()])].sort();
}

function viewOf(state: State, { name, internal = false, stack }: Network): NetworkView {
  return { name, internal, stack: stack ?? null, services: usersOf(state, name) };
}

export function networkViews(state: State): NetworkView[] {
  return [...state.network.networks.values()]
    .sort((a, b) => (a.name < b.name ? -1 : 1))
    .map((network) => viewOf(state, network));
}

export function createNetwork(tx: Transaction, { name, internal }: NetworkRequest, actor: string): NetworkView {
  const { networks } = tx.state.network;
  const existing = networks.get(name);
  if (existing) {
    const creator = existing.stack === undefined ? '' : `; the stack ${existing.stack} made it`;
    throw new Refusal('conflict', `a network named ${name} exists already${creator}`);
  }
  tx.emit({ type: 'network.created', message: `the network ${name} was created`, actor });
  return viewOf(tx.state, networks.put({ name, internal: internal || undefined }));
}

export function removeNetwork(tx: Transaction, name: string, actor: string): NetworkView {
  const { networks } = tx.state.network;
  const network = networks.get(name);
  if (!network) throw new Refusal('not-found', `there is no network ${name}${didYouMean(name, [...networks.keys()])}`);
  const view = viewOf(tx.state, network);
  if (view.services.length > 0)
    throw new Refusal('conflict', `the network ${name} is in use by ${view.services.join(', ')}`);
  networks.delete(name);
  tx.emit({ type: 'network.removed', message: `the network ${name} was removed`, actor });
  return view;
}
