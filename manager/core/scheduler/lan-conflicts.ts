import type { LanNetwork, NetworkAttachment } from '../../../shared/model/network.ts';
import { overlaps } from '../../../shared/util/ip.ts';
import { isSharedLan, reportsOf } from '../network/pools.ts';
import { type Claims, lanUserClaim, poolClaim } from '../state/claims.ts';
import { nodeNameOf } from '../state/find.ts';
import { fixedOnLan, isOnLan } from '../state/lans.ts';
import type { Spec } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { EFFORT, type Objection, type Offer } from './filter.ts';

// Keeps two containers from having one address on a macvlan or ipvlan network (a LAN), in the cases where Berth doesn't
// allocate the address. network/pools.ts covers the addresses that it does allocate.

type Rule = (state: State, spec: Spec, network: NetworkAttachment, offer: Offer) => Objection | undefined;

/** A silent node may still run its containers on the LAN, unless `on_disconnect` says to go on without that node. */
function mayRunOn(state: State, { placement }: Spec, nodeId: string): boolean {
  return state.isSilent(nodeId) && (placement.onDisconnect ?? 'wait') === 'wait';
}

/**
 * The claims on a node that count against the offer. A successor may reuse its predecessor's address, because the
 * predecessor stops first. That doesn't hold on a silent node, which can't be told to stop it.
 */
function claimsOn(state: State, spec: Spec, { takenOn }: Offer, nodeId: string): Claims {
  return mayRunOn(state, spec, nodeId) ? state.ledger.on(nodeId) : takenOn(nodeId);
}

function silentNodeFix(state: State, nodeId: string): Objection['fix'] {
  const name = nodeNameOf(state, nodeId);
  return { text: `bring ${name} back, or once it is off: berth node rm ${name}`, effort: EFFORT.command };
}

const fixedAddressIsHeld: Rule = (state, spec, network, offer) => {
  const { tasksByLanAddress, containersByLanAddress } = state.network;
  for (const address of fixedOnLan(spec, network)) {
    const needs = `needs the address ${address} on ${network.name}`;
    for (const { nodeId = '', spec: holder } of tasksByLanAddress.of(address).values()) {
      if (!claimsOn(state, spec, offer, nodeId).has(poolClaim(address))) continue;
      const held = `${needs}, held by ${holder.service} on ${nodeNameOf(state, nodeId)}`;
      if (state.isSilent(nodeId))
        return { message: `${held}, which may still run it`, fix: silentNodeFix(state, nodeId) };
      return { message: held, fix: { text: 'give each fixed address to one task', effort: EFFORT.file } };
    }
    // A clash on the same node needs no check here: that node's engine refuses the address.
    for (const { nodeId, container, isStopped } of containersByLanAddress.of(address).values()) {
      if (isStopped || nodeId === offer.node.id || offer.held) continue;
      const where = `${container} on ${nodeNameOf(state, nodeId)}`;
      return {
        message: `${needs}, held by the container ${where}`,
        fix: { text: `stop ${where}`, effort: EFFORT.host },
      };
    }
  }
  return undefined;
};

/**
 * Refuses a node that lacks an external network. A task there would get no address from Berth, and if the network were
 * created before the task started, Docker would choose an address that may be in use.
 */
const networkIsMissing: Rule = (state, _spec, network, { node, held }) => {
  const reports = reportsOf(state, network);
  const isDeclared = state.network.lansByName.of(network.name).size > 0;
  if (held || !network.external || isDeclared || !node.fingerprint.lans || reports.has(node.id)) return undefined;
  const fix = { text: `create ${network.name} on ${node.name}, as on the other nodes`, effort: EFFORT.host };
  return { message: `needs the network ${network.name}, which its Docker lacks`, fix };
};

/**
 * An engine that chose a network's subnet itself accepts no address in it from Berth, and other engines choose the same
 * subnet. So only one node at a time may have containers in that subnet.
 */
const engineWouldCollide: Rule = (state, spec, network, offer) => {
  const { lanReports } = state.network;
  const own = lanReports.of(network.name).get(offer.node.id);
  if (own ? !own.isAutomatic : !isOnLan(network) || network.ipam) return undefined;
  // If this node lacks the network, it would create it with another subnet than the network's other tasks are in.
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
        message: `Docker chooses the addresses on ${network.name}, so its containers stay together on ${nodeNameOf(state, nodeId)}`,
        fix: state.isSilent(nodeId)
          ? silentNodeFix(state, nodeId)
          : { text: `to have ${network.name} span nodes, ${how}`, effort: EFFORT.file },
      };
    }
  }
  return undefined;
};

/** Why a task of the spec could get another container's address on the offered node, if it could. */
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
