import type { LanNetwork, NetworkAttachment } from '../../../shared/model/network.ts';
import { overlaps } from '../../../shared/util/ip.ts';
import { isSharedLan, reportsOf } from '../network/pools.ts';
import { type Claims, lanUserClaim, poolClaim } from '../state/claims.ts';
import { fixedOnLan, isOnLan } from '../state/network.ts';
import type { Spec } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { EFFORT, type Objection, type Offer } from './filter.ts';

// What keeps two containers from one address on a macvlan or ipvlan network, where Berth doesn't hand that address out.

type Rule = (state: State, spec: Spec, network: NetworkAttachment, offer: Offer) => Objection | undefined;

const nameOf = (state: State, nodeId: string | undefined): string => state.nodes.get(nodeId)?.name ?? 'a removed node';

/** A node that can't be heard may still be on the LAN, unless the service's `on_disconnect` says to go on without it. */
function mayRunOn(state: State, { placement }: Spec, nodeId: string): boolean {
  return state.isSilent(nodeId) && (placement.onDisconnect ?? 'wait') === 'wait';
}

/** The task that a successor replaces is stopped first, so its claims don't count, if its node can be told. */
function claimsOn(state: State, spec: Spec, { takenOn }: Offer, nodeId: string): Claims {
  return mayRunOn(state, spec, nodeId) ? state.ledger.on(nodeId) : takenOn(nodeId);
}

function giveUp(state: State, nodeId: string): Objection['fix'] {
  const name = nameOf(state, nodeId);
  return { text: `bring ${name} back, or once it is off: berth node rm ${name}`, effort: EFFORT.command };
}

const fixedAddressIsHeld: Rule = (state, spec, network, offer) => {
  const { tasksByLanAddress, containersByLanAddress } = state.network;
  for (const address of fixedOnLan(spec, network)) {
    const needs = `needs the address ${address} on ${network.name}`;
    for (const { nodeId = '', spec: holder } of tasksByLanAddress.of(address).values()) {
      if (!claimsOn(state, spec, offer, nodeId).has(poolClaim(address))) continue;
      const held = `${needs}, held by ${holder.service} on ${nameOf(state, nodeId)}`;
      if (state.isSilent(nodeId)) return { message: `${held}, which may still run it`, fix: giveUp(state, nodeId) };
      return { message: held, fix: { text: 'give each fixed address to one task', effort: EFFORT.file } };
    }
    // The node's own engine refuses an address that is in use there.
    for (const { nodeId, container, isStopped } of containersByLanAddress.of(address).values()) {
      if (isStopped || nodeId === offer.node.id || offer.held) continue;
      const where = `${container} on ${nameOf(state, nodeId)}`;
      return {
        message: `${needs}, held by the container ${where}`,
        fix: { text: `stop ${where}`, effort: EFFORT.host },
      };
    }
  }
  return undefined;
};

/** A task that went there would be given no address, and the network may be created before it starts. */
const networkIsMissing: Rule = (state, _spec, network, { node, held }) => {
  const reports = reportsOf(state, network);
  const isDeclared = state.network.lansByName.of(network.name).size > 0;
  if (held || !network.external || isDeclared || !node.fingerprint.lans || reports.has(node.id)) return undefined;
  const fix = { text: `create ${network.name} on ${node.name}, as on the other nodes`, effort: EFFORT.host };
  return { message: `needs the network ${network.name}, which its Docker lacks`, fix };
};

/**
 * An engine that chose a network's subnet itself takes no address in it from Berth, and other engines choose the same
 * subnet. So only one node at a time may have containers in it.
 */
const engineWouldCollide: Rule = (state, spec, network, offer) => {
  const { lanReports } = state.network;
  const own = lanReports.of(network.name).get(offer.node.id);
  if (own ? !own.isAutomatic : !isOnLan(network) || network.ipam) return undefined;
  // Created afresh on this node, the network would get another subnet than its other tasks are in.
  const collides = (other: LanNetwork): boolean =>
    own
      ? other.pools.some(({ subnet }) => own.pools.some((pool) => overlaps(pool.subnet, subnet)))
      : other.name === network.name;
  for (const name of lanReports.names()) {
    for (const [nodeId, other] of lanReports.of(name)) {
      if (nodeId === offer.node.id || !other.isAutomatic || !collides(other)) continue;
      const hasForeign = own && other.addresses.some(({ taskId, isStopped }) => !taskId && !isStopped);
      if (!hasForeign && !claimsOn(state, spec, offer, nodeId).has(lanUserClaim(name))) continue;
      const how = network.external ? 'create it with --subnet' : 'rename it';
      return {
        message: `Docker chooses the addresses on ${network.name}, so its containers stay together on ${nameOf(state, nodeId)}`,
        fix: state.isSilent(nodeId)
          ? giveUp(state, nodeId)
          : { text: `to have ${network.name} span nodes, ${how}`, effort: EFFORT.file },
      };
    }
  }
  return undefined;
};

/** Why a task of the spec, on that node, could have the address of another container. */
export function lanConflict(state: State, spec: Spec, offer: Offer): Objection | undefined {
  for (const network of spec.container.networks ?? []) {
    if (!isSharedLan(state, network)) continue;
    for (const rule of [networkIsMissing, fixedAddressIsHeld, engineWouldCollide]) {
      const objection = rule(state, spec, network, offer);
      if (objection) return objection;
    }
  }
  return undefined;
}
