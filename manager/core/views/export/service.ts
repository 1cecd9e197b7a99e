// Writes a release as a service of a Compose file. It is the inverse of cli/compose/translate/, and a test holds that
// every key comes back the same.

import type { SnapshotConfig, StandbyConfig } from '../../../../shared/model/copies.ts';
import type { Placement } from '../../../../shared/model/placement.ts';
import { type Hook, SETTING_ROWS, type Settings } from '../../../../shared/model/settings.ts';
import {
  type ContainerSpec,
  type Dependency,
  type DeviceMapping,
  type DeviceRequest,
  type Healthcheck,
  isComposeGpuRequest,
  type RestartPolicy,
  type UpdateConfig,
} from '../../../../shared/model/spec.ts';
import { sameContent } from '../../../../shared/util/canonical.ts';
import type { Release } from '../../state/records.ts';
import type { Part } from './document.ts';
import { type ComposeDocument, duration, listOf, size, unlessEmpty } from './document.ts';
import { mountKeys } from './mounts.ts';
import { networkKeys } from './network.ts';

const CONDITIONS = {
  started: 'service_started',
  healthy: 'service_healthy',
  completed: 'service_completed_successfully',
};

type Writers = { [Name in keyof Settings]: (value: NonNullable<Settings[Name]>, file: ComposeDocument) => unknown };

function hooksOf(hooks: Hook[], file: ComposeDocument): Part[] {
  return hooks.map(({ command, workingDir, environment, ...rest }) => ({
    command: file.guarded(command),
    ...rest,
    working_dir: workingDir,
    environment: file.guarded(environment),
  }));
}

/** For a setting that a file doesn't have as the spec does. `networkKeys` writes those that give undefined. */
const WRITERS: Writers = {
  postStart: hooksOf,
  preStop: hooksOf,
  extraHosts: (hosts) => hosts.map((entry) => entry.replace(':', '=')),
  ulimits: (limits) =>
    Object.fromEntries(limits.map(({ name, soft, hard }) => [name, soft === hard ? soft : { soft, hard }])),
  expose: (ports) => ports.map((port) => port.replace(/\/tcp$/, '')),
  shmBytes: size,
  memorySwapBytes: size,
  annotations: (annotations, file) => file.guarded(annotations),
  storageOptions: (options, file) => file.guarded(options),
  blkio: (blkio) => ({
    weight: blkio.weight,
    weight_device: blkio.deviceWeights,
    device_read_bps: blkio.readBps,
    device_write_bps: blkio.writeBps,
    device_read_iops: blkio.readIops,
    device_write_iops: blkio.writeIops,
  }),
  pidMode: () => undefined,
  ipcMode: () => undefined,
  volumesFrom: () => undefined,
};

function settingKeys(file: ComposeDocument, settings: Settings = {}): Part {
  const write = <Name extends keyof Settings>(name: Name): unknown => {
    const [value, writer] = [
      settings[name],
      WRITERS[name] as ((value: unknown, file: ComposeDocument) => unknown) | undefined,
    ];
    return value !== undefined && writer ? writer(value, file) : value;
  };
  return Object.fromEntries(SETTING_ROWS.map(({ key, field }) => [key, write(field)]));
}

function healthcheckOf(file: ComposeDocument, check: Healthcheck): Part {
  const [kind, ...words] = check.test ?? [];
  if (sameContent(check, { test: ['NONE'] })) return { disable: true };
  const [line] = words;
  return {
    test: file.guarded(kind === 'CMD-SHELL' && line && words.length === 1 ? line : check.test),
    interval: duration(check.intervalMs),
    timeout: duration(check.timeoutMs),
    start_period: duration(check.startPeriodMs),
    start_interval: duration(check.startIntervalMs),
    retries: check.retries,
  };
}

function updateConfigOf(config: UpdateConfig): Part {
  const { parallelism, delayMs, failureAction, monitorMs, maxFailureRatio, order } = config;
  const times = { delay: duration(delayMs), monitor: duration(monitorMs) };
  return { parallelism, order, failure_action: failureAction, max_failure_ratio: maxFailureRatio, ...times };
}

function sharedDeviceOf(file: ComposeDocument, request: DeviceRequest, { allowsAmdGpus }: Placement): Part {
  const { name, count, ids, capabilities, options } = request;
  const [type, driver] = name.split('/').reverse();
  return {
    driver: allowsAmdGpus && isComposeGpuRequest(request) ? undefined : driver,
    capabilities: capabilities ?? [type],
    device_ids: ids,
    count: ids ? undefined : count,
    options: file.guarded(options),
  };
}

function resourcesOf(
  file: ComposeDocument,
  { limits, reservations, deviceRequests }: ContainerSpec,
  placement: Placement,
): Part | undefined {
  const generic = Object.entries(reservations?.generic ?? {}).map(([kind, value]) => ({
    discrete_resource_spec: { kind, value },
  }));
  return unlessEmpty({
    limits: unlessEmpty({ cpus: limits?.cpus, memory: size(limits?.memoryBytes), pids: limits?.pids }),
    reservations: unlessEmpty({
      cpus: reservations?.cpus,
      memory: size(reservations?.memoryBytes),
      generic_resources: listOf(generic),
      devices: listOf(
        deviceRequests?.filter(({ shared }) => shared).map((request) => sharedDeviceOf(file, request, placement)),
      ),
    }),
  });
}

/** `restart` where that can say it all, and otherwise `deploy.restart_policy`. */
function restartKeys({ condition, ...rest }: RestartPolicy = { condition: 'any' }): {
  restart?: string;
  policy?: Part;
} {
  const details = unlessEmpty({
    max_attempts: rest.maxAttempts,
    delay: duration(rest.delayMs),
    window: duration(rest.windowMs),
  });
  if (condition === 'on-failure' && rest.maxAttempts && Object.keys(details ?? {}).length === 1)
    return { restart: `on-failure:${rest.maxAttempts}` };
  if (details) return { policy: { condition, ...details } };
  return { restart: { any: 'unless-stopped', none: 'no', 'on-failure': 'on-failure' }[condition] };
}

function snapshotOf(file: ComposeDocument, config: SnapshotConfig): Part | true {
  const { schedule, keep, method, before, exclude, maxPauseMs, maxFolderBytes } = config;
  const [program, flag, line, ...rest] = before ?? [];
  const isShellLine = program === 'sh' && flag === '-c' && line && rest.length === 0;
  return (
    unlessEmpty({
      schedule,
      keep,
      method,
      before: file.guarded(isShellLine ? line : before),
      exclude,
      max_pause: duration(maxPauseMs),
      max_folder_size: size(maxFolderBytes),
    }) ?? true
  );
}

function standbyOf({ everyMs, failover, maxLagMs, maxPauseMs }: StandbyConfig): Part | true {
  const limits = { max_lag: duration(maxLagMs), max_pause: duration(maxPauseMs) };
  return unlessEmpty({ every: duration(everyMs), failover, ...limits }) ?? true;
}

function extensionOf(file: ComposeDocument, release: Release, projectNode: string | undefined): Part | undefined {
  const {
    schedule,
    together,
    autoUpdate,
    snapshot,
    standby,
    task: { placement, container },
  } = release;
  const devices = container.deviceRequests?.filter(({ shared }) => !shared);
  return unlessEmpty({
    schedule: schedule?.cron,
    timezone: schedule?.timezone,
    overlap: schedule?.overlap,
    together,
    auto_update: autoUpdate,
    snapshot: snapshot && snapshotOf(file, snapshot),
    standby: standby && standbyOf(standby),
    project_node: projectNode,
    sticky: placement.sticky,
    platforms: placement.platforms,
    distinct_hosts: placement.distinctHosts,
    distinct_property: placement.distinctProperty,
    near: placement.near?.map((name) => file.shortName(name)),
    away_from: placement.awayFrom?.map((name) => file.shortName(name)),
    strategy: placement.strategy,
    priority: placement.priority,
    on_disconnect: placement.onDisconnect,
    devices: listOf(
      devices?.map(({ name, count, constraints, memoryBytes }) => ({
        name,
        count,
        constraints,
        memory: size(memoryBytes),
      })),
    ),
  });
}

function dependsOnOf(dependencies: Dependency[]): Part | string[] {
  if (dependencies.every(({ condition, optional, restart }) => condition === 'started' && !optional && !restart))
    return dependencies.map(({ service }) => service);
  return Object.fromEntries(
    dependencies.map(({ service, condition, optional, restart }) => [
      service,
      { condition: CONDITIONS[condition], required: optional ? false : undefined, restart },
    ]),
  );
}

function deviceOf({ source, target, permissions }: DeviceMapping): Part | string {
  if (`${source}${target}`.includes(':')) return { source, target, permissions };
  return [source, target ?? (permissions && source), permissions].filter(Boolean).join(':');
}

function pullPolicyOf({ autoUpdate, task: { container } }: Release): string | undefined {
  const { shipped, repin, pullPolicy } = container.imageSource ?? {};
  // No registry is to be asked for an image that the manager holds. But `never` would turn `auto_update` off.
  if (shipped) return autoUpdate ? undefined : 'never';
  // With `repin`, `always` is the manager's word for one pull, and not the file's.
  return repin && pullPolicy === 'always' ? undefined : pullPolicy;
}

/** What writing a service needs besides its release. */
interface Surroundings {
  /** The releases of the whole stack. */
  stack: Release[];
  /** The name of the node that has its project's folder. */
  projectNode: string | undefined;
}

/** Leave `replicas` out of a release whose file gave no count. */
export function addService(file: ComposeDocument, release: Release, { stack, projectNode }: Surroundings): void {
  const { mode, replicas, schedule, task } = release;
  const { container, placement } = task;
  const { logging, healthcheck } = container;
  const { restart, policy } = restartKeys(container.restart);
  file.services.set(release.name, {
    image: container.image,
    container_name: container.settings?.containerName,
    pull_policy: pullPolicyOf(release),
    platform: container.platform,
    entrypoint: file.guarded(container.entrypoint),
    command: file.guarded(container.command),
    restart,
    environment: file.guarded(container.environment),
    labels: file.guarded(container.labels),
    ...networkKeys(file, release, stack),
    ...mountKeys(file, task),
    depends_on: release.dependsOn && dependsOnOf(release.dependsOn),
    healthcheck: healthcheck && healthcheckOf(file, healthcheck),
    ...unlessEmpty(settingKeys(file, container.settings)),
    stop_signal: container.stopSignal,
    stop_grace_period: duration(container.stopGraceMs),
    runtime: container.runtime,
    logging: logging && { driver: logging.driver, options: file.guarded(logging.options) },
    devices: container.devices?.map(deviceOf),
    deploy: unlessEmpty({
      mode: mode === 'replicated' || (schedule && mode === 'replicated-job') ? undefined : mode,
      replicas,
      labels: unlessEmpty(release.labels ?? {}),
      endpoint_mode: release.reach?.endpointMode,
      restart_policy: policy,
      update_config: release.updateConfig && updateConfigOf(release.updateConfig),
      rollback_config: release.rollbackConfig && updateConfigOf(release.rollbackConfig),
      resources: resourcesOf(file, container, placement),
      placement: unlessEmpty({
        constraints: placement.constraints,
        preferences: placement.spreadOver?.map((spread) => ({ spread })),
        max_replicas_per_node: placement.maxReplicasPerNode,
      }),
    }),
    'x-berth': extensionOf(file, release, projectNode),
  });
}
