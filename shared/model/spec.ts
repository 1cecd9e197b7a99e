import { z } from 'zod';
import { SnapshotConfig, StandbyConfig } from './copies.ts';
import { ImageSource, RegistryLogins } from './image.ts';
import { Mount } from './mount.ts';
import { NetworkAttachment, Port, Reach } from './network.ts';
import { Placement } from './placement.ts';
import { FileContents, FileMount } from './secrets.ts';
import { Settings, Shares } from './settings.ts';
import { Bytes, Cpus, DurationMs, ServiceName, StackName, Text } from './values.ts';

// A spec's content is its identity: a task is replaced when its spec changes. So no field here has a default, and a
// field that a later release adds is optional and left out when unused. Otherwise an upgrade would restart every
// container. Each field of `ContainerSpec` also needs a version gate, in shared/protocol/gates.ts.

export const MAX_REPLICAS = 100_000;
export const MAX_SERVICES_PER_STACK = 1000;

/**
 * A Compose `devices` entry: a path on the host, or a CDI name (`vendor.com/class=name`). Other tasks may use it too.
 */
export const DeviceMapping = z.object({
  source: z.string(),
  target: z.string().optional(),
  permissions: z.string().optional(),
});

/**
 * A request for devices of some kind, such as GPUs. The scheduler chooses the instances, and tells the agent only
 * those.
 */
export const DeviceRequest = z.object({
  /** `TYPE`, `VENDOR/TYPE` or `VENDOR/TYPE/MODEL`. */
  name: z.string().max(300),
  /** `all` takes every matching instance that no task holds exclusively, and needs at least one. */
  count: z.union([z.int().min(1).max(256), z.literal('all')]),
  /** Limits the choice to these instances, each named by its id or its `index` attribute. */
  ids: z.array(z.string()).optional(),
  constraints: z.array(z.string().max(2000)).max(100).optional(),
  /** A share of each instance's memory. It is bookkeeping: nothing stops the task from using more. */
  memoryBytes: Bytes.optional(),
  /** The task reserves nothing, as under Compose. Without this or `memoryBytes`, it holds each instance exclusively. */
  shared: z.boolean().optional(),
  /** `capabilities` and `options` go into Docker's device request for NVIDIA GPUs. */
  capabilities: z.array(z.string()).optional(),
  options: Text.optional(),
});

/** Whether a request is Compose's for NVIDIA's GPUs, or for GPUs with no `driver`. */
export function isComposeGpuRequest({ name, shared }: DeviceRequest): boolean {
  return shared === true && name === 'nvidia/gpu';
}

export const RestartPolicy = z.object({
  condition: z.enum(['any', 'on-failure', 'none']),
  /** Restarts before the task fails for good. */
  maxAttempts: z.int().positive().optional(),
  /** A fixed wait before each restart, in place of the back-off. */
  delayMs: DurationMs.optional(),
  /** A run that lasts this long was a success, and attempts are counted afresh. */
  windowMs: DurationMs.optional(),
});

/** A container's health check. A field that is left out comes from the image. */
export const Healthcheck = z.object({
  /** As the engine takes it: `["CMD", …]`, `["CMD-SHELL", "…"]` or `["NONE"]`. */
  test: z.array(z.string()).optional(),
  intervalMs: DurationMs.optional(),
  timeoutMs: DurationMs.optional(),
  startPeriodMs: DurationMs.optional(),
  startIntervalMs: DurationMs.optional(),
  retries: z.int().nonnegative().optional(),
});

const Amounts = z.object({ cpus: Cpus.optional(), memoryBytes: Bytes.optional() });

/** Everything that an agent needs to run a container. */
export const ContainerSpec = z.object({
  image: z.string().min(1).max(1000),
  imageSource: ImageSource.optional(),
  command: z.array(z.string()).optional(),
  entrypoint: z.array(z.string()).optional(),
  environment: Text.optional(),
  labels: Text.optional(),
  ports: z.array(Port).optional(),
  mounts: z.array(Mount).optional(),
  files: z.array(FileMount).optional(),
  /** `host`, `bridge`, `none`, `cni/NAME` or `container:NAME`. Left out: it joins `networks`, or has `shares.network`. */
  networkMode: z.string().optional(),
  networks: z.array(NetworkAttachment).optional(),
  /** Left out: restart on any exit. */
  restart: RestartPolicy.optional(),
  healthcheck: Healthcheck.optional(),
  stopSignal: z.string().optional(),
  stopGraceMs: DurationMs.optional(),
  limits: Amounts.extend({ pids: z.int().optional() }).optional(),
  /** What the scheduler reserves. The memory is also the container's soft limit. */
  reservations: Amounts.extend({ generic: z.record(z.string(), z.int().positive()).optional() }).optional(),
  /** `OS/ARCH[/VARIANT]`: which of the image's variants to run. */
  platform: z.string().optional(),
  runtime: z.string().optional(),
  logging: z.object({ driver: z.string().optional(), options: Text.optional() }).optional(),
  devices: z.array(DeviceMapping).optional(),
  deviceRequests: z.array(DeviceRequest).max(32).optional(),
  settings: Settings.optional(),
  shares: Shares.optional(),
});

/** What every task of a service runs, and where it may run. */
export const TaskSpec = z.object({
  container: ContainerSpec,
  placement: Placement,
  /** The digest that the image's tag resolved to at the deploy. The manager fills it in. */
  imageDigest: z
    .string()
    .regex(/^\w+:[0-9a-f]{32,128}$/)
    .optional(),
});

/** Compose's `update_config` or `rollback_config`. */
export const UpdateConfig = z.object({
  /** How many slots are updated at a time; 0 means all. Left out: 1. */
  parallelism: z.int().nonnegative().optional(),
  /** The pause between one slot coming up and the next being updated. */
  delayMs: DurationMs.optional(),
  /** Left out: `pause`. A rollback can't itself roll back. */
  failureAction: z.enum(['pause', 'continue', 'rollback']).optional(),
  /** How long after a task is up its failure still counts against the update. Left out: 5 s. */
  monitorMs: DurationMs.optional(),
  maxFailureRatio: z.number().min(0).max(1).optional(),
  /** Left out: `stop-first`, except for a server's only replica if two copies of it can't conflict. */
  order: z.enum(['stop-first', 'start-first']).optional(),
});

/** When a scheduled job runs. */
export const Schedule = z.object({
  cron: z.string().max(200),
  /** Left out: UTC. */
  timezone: z.string().max(100).optional(),
  /** What happens when a run is due and the last is still going. Left out: `skip`. */
  overlap: z.enum(['skip', 'replace', 'allow']).optional(),
});

/** One entry of `depends_on`. */
export const Dependency = z.object({
  /** The service's name in the Compose file. */
  service: ServiceName,
  condition: z.enum(['started', 'healthy', 'completed']),
  /** A missing or failed dependency holds nothing back. */
  optional: z.boolean().optional(),
  /** When a deploy or a restart recreates the dependency's containers, the dependent's are recreated too. */
  restart: z.boolean().optional(),
});

export const ServiceSpec = z.object({
  /** The name in the Compose file, without the stack's name. */
  name: ServiceName,
  mode: z.enum(['replicated', 'global', 'replicated-job', 'global-job']),
  /** Left out: 1 for a new service, and otherwise the current count, so that a deploy doesn't undo `berth scale`. */
  replicas: z.int().min(0).max(MAX_REPLICAS).optional(),
  /** `deploy.labels`. */
  labels: Text.optional(),
  task: TaskSpec,
  updateConfig: UpdateConfig.optional(),
  rollbackConfig: UpdateConfig.optional(),
  /** Allowed only when `mode` is a job's. */
  schedule: Schedule.optional(),
  dependsOn: z.array(Dependency).max(MAX_SERVICES_PER_STACK).optional(),
  reach: Reach.optional(),
  /**
   * Whether the service runs on one node with the rest of its stack. Left out: it does unless it sets replicas, a mode,
   * placement or update rules.
   */
  together: z.boolean().optional(),
  /** How far the daily check may update the service's image by itself. Left out: it only tells of newer images. */
  autoUpdate: z.enum(['digest', 'patch', 'minor']).optional(),
  /** False leaves the service's data out of snapshots. */
  snapshot: z.union([z.literal(false), SnapshotConfig]).optional(),
  standby: StandbyConfig.optional(),
});

/** Where a deploy's Compose files are. */
export const ProjectSource = z.object({
  host: z.string().max(255),
  /** Absolute paths, or `-` for standard input. */
  files: z.array(z.string().max(4096)).max(1000),
  /** The name that the stack would have if none were given on the command line. */
  defaultName: z.string().max(4096),
  /** Nothing names the stack but the project's folder. */
  isNamedByFolder: z.boolean(),
  /** The inode and birth time of the first file's folder, which a rename keeps. */
  folderId: z.string().max(64).optional(),
});

/** The body of a deploy: a Compose project, translated by the CLI. */
export const StackSpec = z.object({
  name: StackName,
  services: z.array(ServiceSpec).min(1, 'a stack needs at least one service').max(MAX_SERVICES_PER_STACK),
  /** Services of inactive profiles, which are left as they are. Any other service that isn't listed is removed. */
  keep: z.array(ServiceName).max(MAX_SERVICES_PER_STACK),
  source: ProjectSource.optional(),
  /** `deploy --only`: no service is removed, whether `keep` lists it or not. */
  partial: z.boolean().optional(),
  /** `deploy --pull`: the services move to what their tags now stand for. */
  pull: z.boolean().optional(),
  /** The manager takes `contents` and `logins` out and encrypts them before it stores anything. */
  contents: FileContents.optional(),
  logins: RegistryLogins.optional(),
});

export type DeviceMapping = z.infer<typeof DeviceMapping>;
export type DeviceRequest = z.infer<typeof DeviceRequest>;
export type RestartPolicy = z.infer<typeof RestartPolicy>;
export type Healthcheck = z.infer<typeof Healthcheck>;
export type ContainerSpec = z.infer<typeof ContainerSpec>;
export type TaskSpec = z.infer<typeof TaskSpec>;
export type UpdateConfig = z.infer<typeof UpdateConfig>;
export type Schedule = z.infer<typeof Schedule>;
export type Dependency = z.infer<typeof Dependency>;
export type ServiceSpec = z.infer<typeof ServiceSpec>;
export type StackSpec = z.infer<typeof StackSpec>;
export type ProjectSource = z.infer<typeof ProjectSource>;
