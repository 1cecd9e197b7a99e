import { z } from 'zod';
import type { Call } from './call.ts';

const Words = z.string().max(2000);

export const Finding = z.object({
  name: Words,
  /** Left out: all is well. */
  problem: Words.optional(),
  remedy: Words.optional(),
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
  since: '0.5.0',
  params: z.null(),
  result: z.array(Finding).max(100),
};

export const READ_CLOCK: Call<null, number> = {
  name: 'doctor.clock',
  since: '0.5.0',
  params: z.null(),
  result: z.number(),
};

export const MAX_PROBED_PEERS = 256;

const Probe = z.object({ subnet: z.cidrv4(), peers: z.array(z.cidrv4()).max(MAX_PROBED_PEERS), mtu: z.int() });

/** For each peer's subnet, the packets that get there through the tunnel. */
export const PROBE_PATHS: Call<z.infer<typeof Probe>, ('all' | 'small' | 'none')[]> = {
  name: 'doctor.paths',
  since: '0.5.0',
  params: Probe,
  result: z.array(z.enum(['all', 'small', 'none'])),
};

/** On one node. Each takes a process. */
export const MAX_PROBING_TASKS = 4;

const TaskProbes = z
  .array(
    z.object({
      /** Left out: the node itself. */
      containerId: z.string().max(128).optional(),
      addresses: z.array(z.ipv4()).max(MAX_PROBED_PEERS + 1),
    }),
  )
  .max(MAX_PROBING_TASKS + 1);

export type TaskProbes = z.infer<typeof TaskProbes>;

/** For each container, which of the tasks at those addresses answer it. Null: it could not be tried. */
export const PROBE_TASKS: Call<TaskProbes, (boolean[] | null)[]> = {
  name: 'doctor.tasks',
  since: '0.7.0',
  params: TaskProbes,
  result: z.array(z.array(z.boolean()).nullable()),
};
