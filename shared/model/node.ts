import { z } from 'zod';

const Fact = z.string().max(8192);

export const Platform = z.object({ os: Fact, arch: Fact, variant: Fact.optional() });

/** What an agent found on its host. A fact that is left out is unknown. */
export const Fingerprint = z.object({
  platform: Platform.optional(),
  /** What tasks may reserve. */
  cpus: z.number().nonnegative().optional(),
  memoryBytes: z.number().nonnegative().optional(),
  /** `kernel.version`, `os.name`, `engine.version` and the like. */
  attributes: z.record(Fact, Fact).optional(),
  engineLabels: z.record(Fact, Fact).optional(),
  engine: z.object({ reachable: z.boolean(), error: Fact.optional() }).optional(),
});

/** All that an agent says of its node. Name, role and labels are the manager's to give. */
export const NodeFacts = z.object({
  hostname: z.string().max(255),
  address: z.string().max(255),
  fingerprint: Fingerprint,
});

export const NodeRole = z.enum(['worker', 'manager']);
export const Availability = z.enum(['active', 'pause', 'drain']);

export type Platform = z.infer<typeof Platform>;
export type Fingerprint = z.infer<typeof Fingerprint>;
export type NodeFacts = z.infer<typeof NodeFacts>;
export type NodeRole = z.infer<typeof NodeRole>;
export type Availability = z.infer<typeof Availability>;
