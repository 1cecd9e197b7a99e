import { z } from 'zod';
import type { Call } from './call.ts';
import { SINCE } from './gates.ts';

const Message = z.string().max(2000);

export const Finding = z.object({
  name: Message,
  /** Left out if the check passed. */
  problem: Message.optional(),
  remedy: Message.optional(),
});

/** What `berth doctor --json` prints. A finding's `node` is null for the machine that the command ran on. */
export const Diagnosis = z.object({
  findings: z.array(Finding.extend({ node: z.string().nullable() })),
  warnings: z.array(z.string()),
});

export type Finding = z.infer<typeof Finding>;
export type Diagnosis = z.infer<typeof Diagnosis>;

export const CHECK_HOST: Call<null, Finding[]> = {
  name: 'doctor.host',
  since: SINCE.doctor,
  params: z.null(),
  result: z.array(Finding).max(100),
};

export const READ_CLOCK: Call<null, number> = {
  name: 'doctor.clock',
  since: SINCE.doctor,
  params: z.null(),
  result: z.number(),
};

export const MAX_PROBED_PEERS = 256;

const Probe = z.object({ subnet: z.cidrv4(), peers: z.array(z.cidrv4()).max(MAX_PROBED_PEERS), mtu: z.int() });

/** Tests the tunnel to each peer's subnet: do all packets get through, only small ones, or none? */
export const PROBE_PATHS: Call<z.infer<typeof Probe>, ('all' | 'small' | 'none')[]> = {
  name: 'doctor.paths',
  since: SINCE.doctor,
  params: Probe,
  result: z.array(z.enum(['all', 'small', 'none'])),
};

/** The most tasks that one node probes from. Each probe takes a process. */
export const MAX_PROBING_TASKS = 4;

const TaskProbes = z
  .array(
    z.object({
      /** Left out to probe from the node itself. */
      containerId: z.string().max(128).optional(),
      addresses: z.array(z.ipv4()).max(MAX_PROBED_PEERS + 1),
    }),
  )
  .max(MAX_PROBING_TASKS + 1);

export type TaskProbes = z.infer<typeof TaskProbes>;

/** For each container, says which of the addresses answer it, or null if the container could not be tested. */
export const PROBE_TASKS: Call<TaskProbes, (boolean[] | null)[]> = {
  name: 'doctor.tasks',
  since: SINCE.taskProbes,
  params: TaskProbes,
  result: z.array(z.array(z.boolean()).nullable()),
};

const NetworkCheck = z.object({ findings: z.array(Finding).max(100), returns: z.array(z.boolean()) });

/**
 * Tests a node's DNS server, IPv6 relay and floating addresses. `returns` says for each of the given tasks, which are on
 * other nodes, whether a reply to an outside client comes back through this node.
 */
export const CHECK_NETWORK: Call<string[], z.infer<typeof NetworkCheck>> = {
  name: 'doctor.network',
  since: SINCE.clientAddresses,
  params: z.array(z.ipv4()).max(MAX_PROBED_PEERS),
  result: NetworkCheck,
};
