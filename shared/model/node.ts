import { z } from 'zod';
import { CsiFact } from './csi.ts';
import { LanNetwork, NetworkFact } from './network.ts';
import { NodeLabels } from './values.ts';

const Fact = z.string().max(8192);

export const Platform = z.object({ os: Fact, arch: Fact, variant: Fact.optional() });

/** One instance that can be handed to a task: a GPU, a MIG slice, a render node, a serial stick. */
export const Device = z.object({
  vendor: Fact,
  type: Fact,
  model: Fact,
  /** Unique on its node, and the same after a reboot. */
  id: Fact,
  healthy: z.boolean(),
  /** Tasks that ask for a share of the device take it from the attribute `memory`. */
  attributes: z.record(Fact, Fact).optional(),
  /** The device nodes that a task is given. An NVIDIA GPU has none: the engine is given its id. */
  paths: z.array(Fact).optional(),
  /** Other paths to the same device, such as the `/dev/ttyUSB0` behind a link in `/dev/serial/by-id`. */
  aliases: z.array(Fact).optional(),
});

const Names = z.array(Fact);

/** What an agent found on its host. A fact that is left out is unknown. */
export const Fingerprint = z.object({
  platform: Platform.optional(),
  /** `cpus` and `memoryBytes` are what tasks may reserve: the host's total, less a share for the host itself. */
  cpus: z.number().nonnegative().optional(),
  memoryBytes: z.number().nonnegative().optional(),
  /** `kernel.version`, `os.name`, `engine.version` and the like. */
  attributes: z.record(Fact, Fact).optional(),
  engineLabels: z.record(Fact, Fact).optional(),
  engine: z
    .object({
      reachable: z.boolean(),
      error: Fact.optional(),
      /** `host:port` or a CIDR range, for each registry that the engine reaches without trusted TLS. */
      insecureRegistries: Names.optional(),
      /** URLs that the engine asks before Docker Hub. */
      mirrors: Names.optional(),
    })
    .optional(),
  genericResources: z.record(Fact, z.number().nonnegative()).optional(),
  /** The ids of those generic resources that have ids, by kind. Agents before 0.11.0 leave it out. */
  namedResources: z.record(Fact, Names).optional(),
  /** `docker`, and each OCI runtime. */
  drivers: z.record(Fact, z.object({ detected: z.boolean(), healthy: z.boolean() })).optional(),
  /** `bridge` and `cni/NAME`. */
  networks: Names.optional(),
  clusterNetwork: NetworkFact.optional(),
  /** The engine's macvlan and ipvlan networks. Agents before 0.7.0 leave it out. */
  lans: z.array(LanNetwork).optional(),
  /** A manager on this host serves the Swarm API at its default path. Agents before 0.7.0 leave it out. */
  swarmSocket: z.boolean().optional(),
  plugins: z.object({ volume: Names.optional(), network: Names.optional(), log: Names.optional() }).optional(),
  hostVolumes: z.record(Fact, z.object({ path: Fact, readOnly: z.boolean().optional() })).optional(),
  csi: z.record(Fact, CsiFact).optional(),
  devices: z.array(Device).optional(),
  /** The device nodes under /dev and the links to them, but for those that `isCommonDevicePath` takes for granted. */
  devicePaths: Names.optional(),
  /**
   * The facts whose probe has failed or hangs, as prefixes of their paths: `cpus`, `attributes.cpu.`, `networks.cni/`,
   * `devices.nvidia`. What is listed for them, if anything, is what was last seen.
   */
  unknown: Names.optional(),
});

/** Everything that an agent reports about its node. The node's name and role come from the manager. */
export const NodeFacts = z.object({
  hostname: z.string().max(255),
  address: z.string().max(255),
  fingerprint: Fingerprint,
  datacenter: z.string().max(255).optional(),
  class: z.string().max(255).optional(),
  /** The labels in the agent's config file. When they change, the manager applies the change to the node's labels. */
  configLabels: NodeLabels.optional(),
});

export const NodeRole = z.enum(['worker', 'manager']);
export const Availability = z.enum(['active', 'pause', 'drain']);

export type Platform = z.infer<typeof Platform>;
export type Device = z.infer<typeof Device>;
export type Fingerprint = z.infer<typeof Fingerprint>;
/** A field of the fingerprint, or something below one, such as `attributes.cpu.model`. */
export type FactPath = keyof Fingerprint | `${keyof Fingerprint}.${string}`;
export type NodeFacts = z.infer<typeof NodeFacts>;
export type NodeRole = z.infer<typeof NodeRole>;
export type Availability = z.infer<typeof Availability>;

const COMMON = /^\/dev\/?$|^\/dev\/((pts|shm|mqueue|hugepages|fd|char|block|cpu)(\/|$)|(tty|vcs[au]?|loop|ram)\d*$)/;

/**
 * Whether every host has this path under /dev, such as /dev/tty1. Agents don't list these, and no filter checks them.
 */
export function isCommonDevicePath(path: string): boolean {
  return COMMON.test(path);
}
