// Floating addresses: the commands `berth address add`, `ls` and `rm`. The nodes elect the holder, with keepalived.
import { isIPv4, isIPv6 } from 'node:net';
import { type FloatingAddressView, MAX_FLOATING_ADDRESSES } from '../../../shared/model/network.ts';
import { InputError, Refusal } from '../../../shared/util/errors.ts';
import { didYouMean } from '../../../shared/util/suggest.ts';
import { someNames } from '../../../shared/util/text.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';
import { blockOf, covers, planOf } from './addresses.ts';

const ROUTER_IDS = 255;

/** Throws if the address can't be added, as far as the manager can tell without asking the nodes. */
export function checkNewAddress(state: State, address: string): void {
  const { floating, tasksByLanAddress, specsByFixedAddress } = state.network;
  if (isIPv6(address)) throw new InputError(`${address} is an IPv6 address, and a floating address has to be IPv4`);
  if (!isIPv4(address))
    throw new InputError(
      `${JSON.stringify(address)} is not an address; give a free one on the nodes' LAN, with no prefix length, such as 192.168.1.50`,
    );
  const { range } = planOf(state);
  if (covers(blockOf(range), blockOf(`${address}/32`)))
    throw new InputError(
      `${address} is in the cluster network's range, ${range}; give a free address on the nodes' LAN`,
    );
  if (floating.size >= MAX_FLOATING_ADDRESSES)
    throw new Refusal('conflict', `a cluster can have ${MAX_FLOATING_ADDRESSES} floating addresses at most`);
  // A node that is switched off, or a service that is stopped, doesn't answer ARP.
  const node = [...state.nodes.values()].find(
    (each) => each.address === address || each.fingerprint.clusterNetwork?.addresses?.includes(address),
  );
  const [task] = tasksByLanAddress.of(address).values();
  const [service = task?.spec.service] = specsByFixedAddress.of(address).keys();
  const owner = node?.name ?? service;
  if (owner) throw new Refusal('conflict', `${address} is the address of ${owner}; choose one that nothing has`);
}

export function addFloatingAddress(tx: Transaction, address: string, actor: string): void {
  const { floating } = tx.state.network;
  if (floating.get(address)) return;
  checkNewAddress(tx.state, address);
  // Starting from the address's last number keeps two clusters on one LAN apart.
  const taken = new Set([...floating.values()].map(({ routerId }) => routerId));
  let routerId = Number(address.split('.').at(-1)) || ROUTER_IDS;
  while (taken.has(routerId)) routerId = (routerId % ROUTER_IDS) + 1;
  floating.put({ address, routerId });
  tx.emit({ type: 'address.added', message: `the floating address ${address} was added`, actor });
}

/** Returns a warning if a node that had the address can't be told now. */
export function removeFloatingAddress(tx: Transaction, address: string, actor: string): string[] {
  const { state } = tx;
  const { floating } = state.network;
  if (!floating.get(address))
    throw new Refusal('not-found', `there is no floating address ${address}${didYouMean(address, floating.keys())}`);
  floating.delete(address);
  tx.emit({ type: 'address.removed', message: `the floating address ${address} was removed`, actor });
  const away = [...state.nodes.values()]
    .filter(({ fingerprint }) => fingerprint.clusterNetwork?.floating?.some((each) => each.address === address))
    .filter(({ id }) => state.presenceOf(id) !== 'heard');
  const names = someNames(away.map(({ name }) => name));
  return away.length > 0 ? [`${names} may hold ${address} until the agent there is connected again`] : [];
}

function viewOf(state: State, address: string): FloatingAddressView {
  const reports = [...state.nodes.values()].flatMap(({ id, name, fingerprint }) => {
    const report = fingerprint.clusterNetwork?.floating?.find((each) => each.address === address);
    return report && state.presenceOf(id) === 'heard' ? [{ ...report, name }] : [];
  });
  const namesOf = (some: typeof reports): string[] => some.map(({ name }) => name).sort();
  const nodes = namesOf(reports.filter(({ isHeld }) => isHeld));
  const failing = reports.filter(({ error }) => error);
  const problems = [
    nodes.length === 0 && 'no connected node has it',
    nodes.length > 1 &&
      `${someNames(nodes)} all have it, so they don't hear each other; let VRRP (IP protocol 112) pass between them`,
    failing[0] && `${someNames(namesOf(failing))} can't take it: ${failing[0].error}`,
  ];
  const standbys = namesOf(reports.filter(({ isHeld, error }) => !isHeld && !error));
  return { address, nodes, standbys, problem: problems.filter(Boolean).join('; ') || null };
}

export function floatingAddressViews(state: State): FloatingAddressView[] {
  return [...state.network.floating.keys()].sort().map((address) => viewOf(state, address));
}
