import type { Mount } from '../../shared/model/mount.ts';
import type { ContainerSpec, Healthcheck } from '../../shared/model/spec.ts';
import type { Assignment, Attach } from '../../shared/model/task.ts';
import { deviceNodesOf, deviceRequestsOf, environmentOf } from './devices.ts';
import { networkingOf } from './endpoints.ts';
import type { Owner } from './engine.ts';
import { imageOf } from './image.ts';
import { containerLabels, type Labels } from './labels.ts';
import { configOf, exposedPortsOf, hostConfigOf } from './settings.ts';

type Bind = Extract<Mount, { type: 'bind' }>;
type Tmpfs = Extract<Mount, { type: 'tmpfs' }>;

/** The engine refuses a smaller soft limit. The scheduler still counts the reservation. */
const MIN_SOFT_LIMIT_BYTES = 6 * 1024 * 1024;

/** Only the older `SOURCE:TARGET` form can relabel, or create the host path on an engine below 23. */
function needsOldForm(mount: Mount): mount is Bind {
  if (mount.type !== 'bind' || mount.recursive || `${mount.source}${mount.target}`.includes(':')) return false;
  return Boolean(mount.createHostPath || mount.selinux);
}

function oldFormOf({ source, target, readOnly, selinux, propagation }: Bind): string {
  return `${source}:${target}:${[readOnly ? 'ro' : 'rw', selinux, propagation].filter(Boolean).join(',')}`;
}

/** Never as one of `Mounts`: that takes few of the kernel's options, and makes another container's `VolumesFrom` fail. */
function optionsOf({ readOnly, sizeBytes, mode, options = [] }: Tmpfs): string {
  const common = [readOnly && 'ro', sizeBytes && `size=${sizeBytes}`, mode !== undefined && `mode=${mode.toString(8)}`];
  return [...common.filter(Boolean), ...options].join(',');
}

function mountOf(mount: Exclude<Mount, Tmpfs>, stack: string): object {
  const common = { Type: mount.type, Target: mount.target, ReadOnly: mount.readOnly };
  switch (mount.type) {
    case 'host-volume':
    case 'csi':
      throw new Error(`the manager did not resolve the ${mount.type} mount at ${mount.target}`);
    case 'bind':
      return {
        ...common,
        Source: mount.source,
        BindOptions: {
          Propagation: mount.propagation,
          CreateMountpoint: mount.createHostPath,
          NonRecursive: mount.recursive === 'disabled' || undefined,
          ReadOnlyNonRecursive: mount.recursive === 'writable' || undefined,
          ReadOnlyForceRecursive: mount.recursive === 'readonly' || undefined,
        },
      };
    case 'volume': {
      const { driver, driverOptions } = mount;
      const ifMissing = {
        Labels: { ...mount.labels, 'berth.stack': stack },
        DriverConfig: driver || driverOptions ? { Name: driver, Options: driverOptions } : undefined,
      };
      return {
        ...common,
        Source: mount.source,
        VolumeOptions: { NoCopy: mount.noCopy, Subpath: mount.subpath, ...(mount.external ? {} : ifMissing) },
      };
    }
  }
}

function healthcheckOf(check: Healthcheck): object {
  const nanoseconds = (ms: number | undefined): number | undefined => ms && Math.round(Math.max(ms, 1) * 1e6);
  return {
    Test: check.test,
    Interval: nanoseconds(check.intervalMs),
    Timeout: nanoseconds(check.timeoutMs),
    StartPeriod: nanoseconds(check.startPeriodMs),
    StartInterval: nanoseconds(check.startIntervalMs),
    Retries: check.retries,
  };
}

function portBindingsOf({ ports = [], networkMode }: ContainerSpec): Record<string, object[]> {
  const bindings: Record<string, object[]> = {};
  if (networkMode === 'host' || networkMode === 'none') return bindings;
  for (const { target, protocol, hostIp = '', published = '' } of ports) {
    const key = `${target}/${protocol}`;
    bindings[key] = [...(bindings[key] ?? []), { HostIp: hostIp, HostPort: String(published) }];
  }
  return bindings;
}

/** What the engine refuses to a container that is in another's network namespace. */
function ownNetworkOf(task: Assignment): { config: object; hostConfig: object } {
  const { networkMode, settings = {} } = task.container;
  if (networkMode?.startsWith('container:')) return { config: {}, hostConfig: {} };
  const portBindings = portBindingsOf(task.container);
  const exposed = [...Object.keys(portBindings), ...exposedPortsOf(settings)];
  return {
    config: {
      Hostname: settings.hostname,
      ExposedPorts: Object.fromEntries(exposed.map((key) => [key, {}])),
    },
    hostConfig: {
      PortBindings: portBindings,
      Dns: settings.dns,
      ExtraHosts: settings.extraHosts,
      Links: networkMode === 'bridge' ? settings.externalLinks : undefined,
    },
  };
}

/** With `StdinOnce`, the process gets the end of its input when the attached client's ends. */
function streamsOf({ stdin = false, tty = false }: Attach): object {
  return { Tty: tty, OpenStdin: stdin, StdinOnce: stdin, AttachStdin: stdin, AttachStdout: true, AttachStderr: true };
}

export interface CreateRequest extends Record<string, unknown> {
  HostConfig: object;
  NetworkingConfig: { EndpointsConfig: Record<string, object> };
}

/** The body of `POST /containers/create`. */
export function createRequest(task: Assignment, owner: Owner, apiVersion: string, imageLabels?: Labels): CreateRequest {
  const { container: spec, attach } = task;
  const { mounts = [], limits, entrypoint, settings = {} } = spec;
  const networking = networkingOf(task, apiVersion);
  const own = ownNetworkOf(task);
  const plain = mounts.filter((mount) => mount.type !== 'tmpfs').filter((mount) => !needsOldForm(mount));
  const tmpfs = mounts.filter((mount) => mount.type === 'tmpfs').map((mount) => [mount.target, optionsOf(mount)]);
  const softLimitBytes = spec.reservations?.memoryBytes ?? 0;
  return {
    ...configOf(settings),
    ...own.config,
    ...(attach && streamsOf(attach)),
    MacAddress: networking.macAddress,
    Image: imageOf(task),
    Cmd: spec.command,
    // One empty word is how the engine is told to drop the image's entrypoint.
    Entrypoint: entrypoint?.length === 0 ? [''] : entrypoint,
    Env: Object.entries(environmentOf(task)).map(([key, value]) => `${key}=${value}`),
    Labels: containerLabels(task, owner, imageLabels),
    Healthcheck: spec.healthcheck && healthcheckOf(spec.healthcheck),
    StopSignal: spec.stopSignal,
    StopTimeout: spec.stopGraceMs === undefined ? undefined : Math.ceil(spec.stopGraceMs / 1000),
    HostConfig: {
      ...hostConfigOf(settings),
      ...own.hostConfig,
      ConsoleSize: attach?.size && [attach.size.rows, attach.size.columns],
      RestartPolicy: { Name: 'no' },
      NetworkMode: networking.mode,
      Sysctls: networking.sysctls,
      Binds: mounts.filter(needsOldForm).map(oldFormOf),
      Mounts: plain.map((mount) => mountOf(mount, task.stack)),
      Tmpfs: tmpfs.length > 0 ? Object.fromEntries(tmpfs) : undefined,
      NanoCpus: limits?.cpus && Math.round(limits.cpus * 1e9),
      Memory: limits?.memoryBytes,
      Devices: deviceNodesOf(task),
      DeviceRequests: deviceRequestsOf(task),
      Runtime: spec.runtime,
      LogConfig: spec.logging && { Type: spec.logging.driver, Config: spec.logging.options },
      PidsLimit: limits?.pids,
      MemoryReservation: softLimitBytes >= MIN_SOFT_LIMIT_BYTES ? softLimitBytes : undefined,
    },
    NetworkingConfig: { EndpointsConfig: networking.endpoints },
  };
}
