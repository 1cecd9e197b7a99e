import { z } from 'zod';
import { Bytes, Text } from './values.ts';

const Words = z.array(z.string());
const Rates = z.array(z.object({ path: z.string(), rate: z.int().nonnegative() }));

export const ContainerName = z
  .string()
  .regex(/^[a-zA-Z0-9][\w.-]{1,254}$/, 'a container name is 2 to 255 letters, digits, ".", "-" and "_"');

/** A command that is run in the container. */
export const Hook = z.object({
  command: Words.min(1, 'a hook needs a command'),
  user: z.string().optional(),
  privileged: z.boolean().optional(),
  workingDir: z.string().optional(),
  environment: Text.optional(),
});

/** What is passed to the engine as it is, and plays no part in placing a task. */
export const Settings = z.object({
  containerName: ContainerName.optional(),
  hostname: z.string().optional(),
  domainname: z.string().optional(),
  user: z.string().optional(),
  groupAdd: Words.optional(),
  workingDir: z.string().optional(),
  tty: z.boolean().optional(),
  stdinOpen: z.boolean().optional(),
  init: z.boolean().optional(),
  annotations: Text.optional(),
  postStart: z.array(Hook).optional(),
  preStop: z.array(Hook).optional(),

  dns: Words.optional(),
  dnsSearch: Words.optional(),
  dnsOptions: Words.optional(),
  /** `HOST:ADDRESS`. */
  extraHosts: Words.optional(),
  /** `PORT[-PORT]/PROTOCOL`. */
  expose: Words.optional(),
  macAddress: z.string().optional(),
  /** `CONTAINER:ALIAS`. */
  externalLinks: Words.optional(),

  privileged: z.boolean().optional(),
  readOnly: z.boolean().optional(),
  capAdd: Words.optional(),
  capDrop: Words.optional(),
  /** A seccomp profile is here whole, not by its path. */
  securityOptions: Words.optional(),
  deviceCgroupRules: Words.optional(),
  sysctls: Text.optional(),
  /** These two may be `container:NAME`. Another service's is in `Shares`. */
  pidMode: z.string().optional(),
  ipcMode: z.string().optional(),
  utsMode: z.string().optional(),
  usernsMode: z.string().optional(),
  cgroupnsMode: z.string().optional(),
  cgroupParent: z.string().optional(),
  volumesFrom: z.array(z.object({ container: z.string(), readOnly: z.boolean().optional() })).optional(),
  storageOptions: Text.optional(),

  ulimits: z.array(z.object({ name: z.string(), soft: z.int(), hard: z.int() })).optional(),
  shmBytes: Bytes.optional(),
  /** Memory and swap together. -1 is no limit. */
  memorySwapBytes: z.int().min(-1).optional(),
  swappiness: z.int().min(-1).max(100).optional(),
  oomKillDisable: z.boolean().optional(),
  oomScoreAdjust: z.int().min(-1000).max(1000).optional(),
  cpuShares: z.int().optional(),
  cpuset: z.string().optional(),
  cpuPeriodUs: z.int().optional(),
  cpuQuotaUs: z.int().optional(),
  cpuRealtimePeriodUs: z.int().optional(),
  cpuRealtimeRuntimeUs: z.int().optional(),
  blkio: z
    .object({
      weight: z.int().max(1000).optional(),
      deviceWeights: z.array(z.object({ path: z.string(), weight: z.int().max(1000) })).optional(),
      readBps: Rates.optional(),
      writeBps: Rates.optional(),
      readIops: Rates.optional(),
      writeIops: Rates.optional(),
    })
    .optional(),
});

/** What the container shares with that of another service on its node. Each is a full service name. */
export const Shares = z.object({
  network: z.string().optional(),
  pid: z.string().optional(),
  ipc: z.string().optional(),
  volumesFrom: z.array(z.object({ service: z.string(), readOnly: z.boolean().optional() })).optional(),
});

export type Hook = z.infer<typeof Hook>;
export type Settings = z.infer<typeof Settings>;
export type Shares = z.infer<typeof Shares>;
