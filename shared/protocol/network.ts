import { z } from 'zod';
import { Id } from '../model/names.ts';
import { PortNumber } from '../model/values.ts';

// What managers and agents tell each other of the cluster network. All of it is IPv4.

export const MAX_NAME_LENGTH = 255;

const Name = z.string().max(MAX_NAME_LENGTH);
const Protocol = z.enum(['tcp', 'udp']);
export const Cidr = z.cidrv4();

export const NetworkSettings = z.object({
  /** It holds every node's subnet, and `serviceRange`. */
  range: z.cidrv4(),
  serviceRange: z.cidrv4(),
  /** This node's. The first two addresses are the node's own, and tasks have the others. */
  subnet: z.cidrv4(),
  /** The tunnel's, UDP. */
  port: PortNumber,
  /** What tasks may send: the smallest that any node's interface takes, less the tunnel's header. */
  mtu: z.int(),
});

export const Peer = z.object({ nodeId: Id, address: z.ipv4(), subnet: z.cidrv4() });

export const NetworkService = z.object({
  /** The full name. */
  name: Name,
  stack: Name,
  /** Its virtual address. Left out: its names give its tasks' addresses. */
  address: z.ipv4().optional(),
  networks: z.array(z.object({ name: Name, aliases: z.array(Name) })),
  /** What it publishes on every node. */
  ports: z.array(z.object({ published: PortNumber, protocol: Protocol })),
});

/** A task that has an address, from before it starts until it has stopped. */
export const Endpoint = z.object({
  taskId: Id,
  service: Name,
  stack: Name,
  /** A task and its replacement have the same. */
  slot: Name.optional(),
  nodeId: Id,
  address: z.ipv4(),
  networks: z.array(Name),
  /** Its container's, on each of its networks. A reverse look-up prefers the first. */
  names: z.array(Name).optional(),
  /** Its `hostname` with its `domainname`. */
  fullHostname: Name.optional(),
  /** Its `external_links`: when this task asks for `alias`, it gets `name`. */
  links: z.array(z.object({ alias: Name, name: Name })).optional(),
  /** All of its networks are internal, so it has no way out. */
  isInternal: z.boolean().optional(),
  /** Its own `dns`, which gets the names that are not the cluster's. Left out: the host's resolvers. */
  resolvers: z.array(Name).optional(),
  ports: z.array(z.object({ published: PortNumber, target: PortNumber, protocol: Protocol })),
  /**
   * It is in its service's names and is given new connections. It is wanted, is on a node that is not down, and is healthy,
   * or else runs while no task of its service is healthy.
   */
  isServing: z.boolean(),
});

/** To a node that has joined: all that it needs on a new connection, and changes after that. */
export const NetworkMessage = z.object({
  type: z.literal('network'),
  epoch: z.int().nonnegative(),
  /** Rises on a connection. The agent answers `network-applied` once the kernel and its names have it. */
  sequence: z.int(),
  full: z.boolean(),
  /**
   * Stands for all that the node knows once it has this message. An agent that gives it back in `hello` is spared the
   * full set if that would be the same, and gets an empty change instead.
   */
  digest: z.string().max(64).optional(),
  /** In a full set, and when they change. A full set without them takes the node off the network. */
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
