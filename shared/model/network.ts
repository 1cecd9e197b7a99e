import { z } from 'zod';
import { Id, PortNumber, Text } from './values.ts';

export const Port = z.object({
  target: PortNumber,
  /** Left out: Docker chooses. */
  published: PortNumber.optional(),
  /** With `published`, the end of a range from which the scheduler picks one port. The agent is told only that port. */
  publishedEnd: PortNumber.optional(),
  protocol: z.enum(['tcp', 'udp', 'sctp']),
  hostIp: z.string().optional(),
  /** `ingress` answers on every node of the cluster network. `host` is bound only where the task runs. */
  mode: z.enum(['ingress', 'host']),
});

/** The Docker network drivers that put a container directly on the host's LAN. */
export const LAN_DRIVERS = ['macvlan', 'ipvlan'];

const Pool = z.object({
  subnet: z.string().optional(),
  ipRange: z.string().optional(),
  gateway: z.string().optional(),
  auxAddresses: Text.optional(),
});

/** An IP or MAC address that a container has, and that the manager did not give it. */
const LanAddress = z.object({
  address: z.string().max(64),
  container: z.string().max(8192),
  /** Set if the container is one of this node's tasks and the engine chose its address. */
  taskId: z.string().max(64).optional(),
  /** The container is stopped, and will ask for the same address when it starts. */
  isStopped: z.boolean().optional(),
});

/** A macvlan or ipvlan network as one node's engine has it. */
export const LanNetwork = z.object({
  name: z.string().max(8192),
  /** Empty if another IPAM driver, such as one for DHCP, chooses the addresses. */
  pools: z.array(Pool),
  /** The engine chose the IPv4 subnet, and so takes no fixed address in it. */
  isAutomatic: z.boolean().optional(),
  addresses: z.array(LanAddress),
});

/** A network that a service joins. */
export const NetworkAttachment = z.object({
  /** The engine's name for it, such as `demo_default`. */
  name: z.string(),
  aliases: z.array(z.string()),
  /** The network must exist already. Berth never creates or removes it. */
  external: z.boolean().optional(),
  internal: z.boolean().optional(),
  /** Left out for `bridge` and `overlay`, which both become a cluster network. */
  driver: z.string().optional(),
  /** A bridge network with fixed addresses. It can't span nodes, so the services on it are placed on one node. */
  isLocal: z.boolean().optional(),
  /** The next four fields are for a network that Docker creates on each node separately. */
  driverOptions: Text.optional(),
  labels: Text.optional(),
  enableIpv6: z.boolean().optional(),
  ipam: z.object({ driver: z.string().optional(), options: Text.optional(), pools: z.array(Pool) }).optional(),
  /** The container's own addresses on such a network. */
  ipv4Address: z.string().optional(),
  ipv6Address: z.string().optional(),
  macAddress: z.string().optional(),
  linkLocalIps: z.array(z.string()).optional(),
});

/** How a service is reached. Changing these fields replaces no task. */
export const Reach = z.object({
  /** Left out: the service's names resolve to one virtual address. */
  endpointMode: z.literal('dnsrr').optional(),
});

export const NetworkRequest = z.strictObject({
  name: z
    .string()
    .regex(/^[a-zA-Z0-9][\w.-]{0,127}$/, 'a network name is up to 128 letters, digits, ".", "-" and "_"')
    .refine((name) => !['host', 'bridge', 'none'].includes(name), "that is the name of one of Docker's own networks"),
  internal: z.boolean().optional(),
});

export const NetworkView = z.object({
  name: z.string(),
  internal: z.boolean(),
  /** The stack that created the network, or null if `berth network create` did. */
  stack: z.string().nullable(),
  services: z.array(z.string()),
});

export type IpamPool = z.infer<typeof Pool>;
export type LanAddress = z.infer<typeof LanAddress>;
export type LanNetwork = z.infer<typeof LanNetwork>;
export type NetworkRequest = z.infer<typeof NetworkRequest>;
export type NetworkView = z.infer<typeof NetworkView>;
export type Port = z.infer<typeof Port>;
export type NetworkAttachment = z.infer<typeof NetworkAttachment>;
export type Reach = z.infer<typeof Reach>;

export const MAX_HOST_ADDRESSES = 32;
/** The most peers that one of a fingerprint's lists names. */
export const MAX_LISTED_PEERS = 100;
export const MAX_FLOATING_ADDRESSES = 32;

/** A WireGuard public key, in base64. */
export const PublicKey = z.string().regex(/^[A-Za-z0-9+/]{42}[AEIMQUYcgkosw048]=$/);

export const FloatingAddressRequest = z.strictObject({ address: z.string().max(64) });

export const FloatingAddressView = z.object({
  address: z.string(),
  /** The connected nodes that have the address now. More than one means that they don't hear each other's VRRP. */
  nodes: z.array(z.string()),
  /** The other connected nodes that can take it over. */
  standbys: z.array(z.string()),
  /** What is wrong with the address, and the remedy. */
  problem: z.string().nullable(),
});

export type FloatingAddressView = z.infer<typeof FloatingAddressView>;

/** What a node's fingerprint says about the cluster network. An agent that is too old to join leaves it out. */
export const NetworkFact = z.object({
  /** Why the node can't join, and how to fix that. Left out: it can join. */
  obstacle: z.string().max(1000).optional(),
  /** The address to which other nodes send tunnel packets. */
  address: z.ipv4().optional(),
  /** The MTU of the interface that has `address`. */
  mtu: z.int().optional(),
  /** The host's own routes, but for the default route and Berth's. */
  routes: z.array(z.cidrv4()).max(1000).optional(),
  /** The host's IPv4 addresses, but for those of loopback and of containers' bridges. */
  addresses: z.array(z.ipv4()).max(MAX_HOST_ADDRESSES).optional(),
  /** Left out if the node can't encrypt. `encryptionObstacle` then says what to install. */
  publicKey: PublicKey.optional(),
  encryptionObstacle: z.string().max(1000).optional(),
  /** The peers to which the node sends plain packets. Given only while encryption is `preferred`. */
  plainPeers: z.array(Id).max(MAX_LISTED_PEERS).optional(),
  /** The peers that don't answer through the tunnel. */
  unreachablePeers: z.array(Id).max(MAX_LISTED_PEERS).optional(),
  /** The floating addresses of the node's LANs. `error` says why the node can't hold one. */
  floating: z
    .array(z.object({ address: z.ipv4(), isHeld: z.boolean(), error: z.string().max(1000).optional() }))
    .max(MAX_FLOATING_ADDRESSES)
    .optional(),
  /** Published ports, as `8080/tcp`, that another program uses on this host. Berth doesn't take them over. */
  busyPorts: z.array(z.string().max(16)).max(10_000).optional(),
  /** Why the latest change could not be applied. */
  error: z.string().max(1000).optional(),
});

/**
 * A task's address on the cluster network. The container spec beside it lists no cluster network and no ingress port.
 */
export const TaskNetwork = z.object({ address: z.ipv4() });

export type NetworkFact = z.infer<typeof NetworkFact>;
export type TaskNetwork = z.infer<typeof TaskNetwork>;
