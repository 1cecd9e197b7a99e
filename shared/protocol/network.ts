import { z } from 'zod';
import { MAX_HOST_ADDRESSES, PublicKey } from '../model/network.ts';
import { Id, PortNumber } from '../model/values.ts';
import type { Call } from './call.ts';
import { SINCE } from './gates.ts';

// What managers and agents tell each other of the cluster network. All of it is IPv4.

export const MAX_NAME_LENGTH = 255;

const Name = z.string().max(MAX_NAME_LENGTH);
const Protocol = z.enum(['tcp', 'udp']);

export const NetworkSettings = z.object({
  /** The cluster's whole address range, which holds every node's subnet and `serviceRange`. */
  range: z.cidrv4(),
  serviceRange: z.cidrv4(),
  /** This node's subnet. The node takes the first two addresses, and its tasks get the others. */
  subnet: z.cidrv4(),
  /** The tunnel's UDP port. */
  port: PortNumber,
  /** The tasks' MTU: the smallest MTU of any node's interface, less the tunnel's headers. */
  mtu: z.int(),
  /**
   * - `required`: the node sends and accepts only encrypted packets.
   * - `preferred`: it encrypts to each peer from their first handshake, and still accepts plain packets.
   * - Left out: it doesn't encrypt.
   */
  encryption: z.enum(['required', 'preferred']).optional(),
  /** Each is held by one of the nodes on its LAN. `routerId` is its VRRP virtual router id. */
  floating: z.array(z.object({ address: z.ipv4(), routerId: z.int().min(1).max(255) })).optional(),
  /** The node should hold a floating address only if no active node can. */
  isDrained: z.boolean().optional(),
});

export const Peer = z.object({
  nodeId: Id,
  address: z.ipv4(),
  subnet: z.cidrv4(),
  /** Left out: the peer can't encrypt. */
  publicKey: PublicKey.optional(),
  /**
   * All of its host's addresses. Left out for an agent before `SINCE.clientAddresses`, which answers no probe, and
   * can't route a reply back to the node that a client connected to.
   */
  addresses: z.array(z.ipv4()).max(MAX_HOST_ADDRESSES).optional(),
});

export const NetworkService = z.object({
  /** The full name, `STACK_SERVICE`. */
  name: Name,
  stack: Name,
  /** The virtual address. Left out: the service's names resolve to its tasks' addresses. */
  address: z.ipv4().optional(),
  networks: z.array(z.object({ name: Name, aliases: z.array(Name) })),
  /** The ports that the service publishes on every node. One that the file binds to `0.0.0.0` is for IPv4 only. */
  ports: z.array(z.object({ published: PortNumber, protocol: Protocol, isIpv4Only: z.boolean().optional() })),
});

/** A task that has an address, from before it starts until it has stopped. */
export const Endpoint = z.object({
  taskId: Id,
  service: Name,
  stack: Name,
  /** A task and its successor have the same slot. */
  slot: Name.optional(),
  nodeId: Id,
  address: z.ipv4(),
  networks: z.array(Name),
  /** The container's own DNS names, on each of its networks. A reverse look-up gives the first. */
  names: z.array(Name).optional(),
  /** Its `hostname` with its `domainname`. */
  fullHostname: Name.optional(),
  /** Its `external_links`: when this task asks for `alias`, it gets `name`. */
  links: z.array(z.object({ alias: Name, name: Name })).optional(),
  /** All of the task's networks are internal, so it can't reach anything outside them. */
  isInternal: z.boolean().optional(),
  /** The task's `dns` servers, which are asked for names outside the cluster. Left out: the host's resolvers. */
  resolvers: z.array(Name).optional(),
  ports: z.array(z.object({ published: PortNumber, target: PortNumber, protocol: Protocol })),
  /**
   * The task gets new connections, and its service's names resolve to it. That holds while it is wanted, its node is
   * not down, and it is healthy or no task of its service is.
   */
  isServing: z.boolean(),
});

/** Tells a node about the network: everything that it needs on a new connection, and deltas after that. */
export const NetworkMessage = z.object({
  type: z.literal('network'),
  epoch: z.int().nonnegative(),
  /**
   * Counts up on each connection. The agent answers `network-applied` once its kernel rules and DNS have the change.
   */
  sequence: z.int(),
  full: z.boolean(),
  /**
   * A digest of everything that the node knows after this message. An agent that sends it back in `hello` gets an empty
   * delta instead of the full set, if nothing has changed.
   */
  digest: z.string().max(64).optional(),
  /** Sent in a full set, and when they change. A full set without settings takes the node off the network. */
  settings: NetworkSettings.optional(),
  peers: z.array(Peer),
  services: z.array(NetworkService),
  endpoints: z.array(Endpoint),
  /** By node id, service name and task id. */
  removed: z.object({ peers: z.array(Id), services: z.array(Name), endpoints: z.array(Id) }),
});

export const NetworkApplied = z.object({ type: z.literal('network-applied'), sequence: z.int() });
export type NetworkSettings = z.infer<typeof NetworkSettings>;
export type Peer = z.infer<typeof Peer>;
export type NetworkService = z.infer<typeof NetworkService>;
export type Endpoint = z.infer<typeof Endpoint>;
export type NetworkMessage = z.infer<typeof NetworkMessage>;
export type NetworkApplied = z.infer<typeof NetworkApplied>;

/**
 * Each address costs the node a scan of its connections. For a larger batch the manager waits out the full delay
 * instead.
 */
export const MAX_DRAINING_ADDRESSES = 8;

/**
 * Asks a node that has stopped routing to these tasks to wait until their connections have drained. The answer is true
 * once no request to them can be under way on or through the node, and false if the node can't tell.
 */
export const AWAIT_DRAINED: Call<{ addresses: string[] }, boolean> = {
  name: 'await-quiet',
  since: SINCE.connectionDraining,
  params: z.object({ addresses: z.array(z.ipv4()).max(MAX_DRAINING_ADDRESSES) }),
  result: z.boolean(),
};

const AddressCheck = z.object({
  /** One of the node's interfaces is on the address's subnet. If not, the other fields say nothing. */
  isOnLan: z.boolean(),
  hasKeepalived: z.boolean(),
  /** Why the address can't be used, such as that another machine has it. */
  conflict: z.string().max(200).optional(),
});

export type AddressCheck = z.infer<typeof AddressCheck>;

/** Asks a node whether it could hold a floating address. The node asks its LAN, by ARP, whether anything has it. */
export const CHECK_ADDRESS: Call<string, AddressCheck> = {
  name: 'network.check-address',
  since: SINCE.floatingAddresses,
  params: z.ipv4(),
  result: AddressCheck,
};
