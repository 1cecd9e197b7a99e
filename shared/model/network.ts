import { z } from 'zod';
import { PortNumber, Text } from './values.ts';

export const Port = z.object({
  target: PortNumber,
  /** Left out: Docker chooses. */
  published: PortNumber.optional(),
  /** With `published`, a range of which the scheduler picks one port. Agents are given only that one. */
  publishedEnd: PortNumber.optional(),
  protocol: z.enum(['tcp', 'udp', 'sctp']),
  hostIp: z.string().optional(),
  /** `ingress` answers on every node of the cluster network. `host` is bound only where the task runs. */
  mode: z.enum(['ingress', 'host']),
});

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
  /** It is one of this node's tasks, and the engine chose the address. */
  taskId: z.string().max(64).optional(),
  /** It will ask for the address again when it starts. */
  isStopped: z.boolean().optional(),
});

/** A macvlan or ipvlan network as one node's engine has it. */
export const LanNetwork = z.object({
  name: z.string().max(8192),
  /** None if another IPAM driver, such as one for DHCP, chooses the addresses. */
  pools: z.array(Pool),
  /** The engine chose the IPv4 subnet, and so takes no fixed address in it. */
  isAutomatic: z.boolean().optional(),
  addresses: z.array(LanAddress),
});

export const NetworkAttachment = z.object({
  /** The engine's name for it, such as `demo_default`. */
  name: z.string(),
  aliases: z.array(z.string()),
  /** It must exist already, and is never created or removed. */
  external: z.boolean().optional(),
  internal: z.boolean().optional(),
  /** Left out for `bridge` and `overlay`, which are both the stack's own kind of network. */
  driver: z.string().optional(),
  /** A bridge with fixed addresses. Each node would have its own, so the services on it stay together. */
  isLocal: z.boolean().optional(),
  /** For a network that is made on each node by itself. */
  driverOptions: Text.optional(),
  labels: Text.optional(),
  enableIpv6: z.boolean().optional(),
  ipam: z.object({ driver: z.string().optional(), options: Text.optional(), pools: z.array(Pool) }).optional(),
  /** The container's own, on such a network. */
  ipv4Address: z.string().optional(),
  ipv6Address: z.string().optional(),
  macAddress: z.string().optional(),
  linkLocalIps: z.array(z.string()).optional(),
});

/** A service's fields that say how it is reached. They replace no task. */
export const Reach = z.object({
  /** Left out: its names give one virtual address. */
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
  /** The stack that made it, unless `berth network create` did. */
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

/** In a fingerprint. Left out: the agent is too old to join. */
export const NetworkFact = z.object({
  /** Why the node can't join, and what would mend that. Left out: it can. */
  obstacle: z.string().max(1000).optional(),
  /** Where peers send its tunnel packets. */
  address: z.ipv4().optional(),
  /** Of the interface that has that address. */
  mtu: z.int().optional(),
  /** The host's own routes, but for the default route and Berth's. */
  routes: z.array(z.cidrv4()).max(1000).optional(),
  /** Published ports, as `8080/tcp`, that something else uses on this host, and that are left alone here. */
  busyPorts: z.array(z.string().max(16)).max(10_000).optional(),
  /** Why the latest change could not be applied. */
  error: z.string().max(1000).optional(),
});

/** In an assignment, whose container then lists neither the cluster's networks nor the ports that it publishes. */
export const TaskNetwork = z.object({ address: z.ipv4() });

export type NetworkFact = z.infer<typeof NetworkFact>;
export type TaskNetwork = z.infer<typeof TaskNetwork>;
