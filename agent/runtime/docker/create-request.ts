import type { Mount } from '../../../shared/model/mount.ts';
import type { NetworkAttachment } from '../../../shared/model/network.ts';
import type { ContainerSpec, Healthcheck } from '../../../shared/model/spec.ts';
import type { Assignment } from '../../../shared/model/task.ts';
import { networksOf, type Owner } from '../engine.ts';
import { imageOf } from '../image.ts';
import { deviceNodesOf, deviceRequestsOf, environmentOf } from './devices.ts';
import { containerLabels } from './labels.ts';

type Bind = Extract<Mount, { type: 'bind' }>;

/** The engine refuses a smaller soft limit. The scheduler still counts the reservation. */
const MIN_SOFT_LIMIT_BYTES = 6 * 1024 * 1024;

/** Only the older `SOURCE:TARGET` form can relabel, or create the host path on an engine below 23. */
function needsOldForm(mount: Mount): mount is Bind {
  if (mount.type !== 'bind' || `${mount.source}${mount.target}`.includes(':')) return false;
  return Boolean(mount.createHostPath || mount.selinux);
}

function oldFormOf({ source, target, readOnly, selinux, propagation }: Bind): string {
  return `${source}:${target}:${[readOnly ? 'ro' : 'rw', selinux, propagation].filter(Boolean).join(',')}`;
}

function mountOf(mount: Mount, stack: string): object {
  const common = { Type: mount.type, Target: mount.target, ReadOnly: mount.readOnly };
  switch (mount.type) {
    case 'host-volume':
    case 'csi':
      throw new Error(`the manager did not resolve the ${mount.type} mount at ${mount.target}`);
    case 'bind':
      return {
        ...common,
        Source: mount.source,
        BindOptions: { Propagation: mount.propagation, CreateMountpoint: mount.createHostPath },
      };
    case 'tmpfs':
      return { ...common, TmpfsOptions: { SizeBytes: mount.sizeBytes, Mode: mount.mode } };
    case 'volume': {
      const { driver, driverOptions } = mount;
      const ifMissing = {
        Labels: { ...mount.labels, 'berth.stack': stack },
        DriverConfig: driver || driverOptions ? { Name: driver, Options: driverOptions } : undefined,
      };
      return {
        ...common,
        Source: mount.source,
        VolumeOptions: { NoCopy: mount.noCopy, ...(mount.external ? {} : ifMissing) },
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

export function endpointOf({ name, aliases }: NetworkAttachment): object {
  // The engine refuses aliases on its built-in networks.
  return ['bridge', 'host', 'none'].includes(name) ? {} : { Aliases: aliases };
}

/** The body of `POST /containers/create`. It joins the first network only: engines below 25 take no more. */
export function createRequest(task: Assignment, owner: Owner): object {
  const spec = task.container;
  const { mounts = [], limits, entrypoint } = spec;
  const [network] = networksOf(task);
  const portBindings = portBindingsOf(spec);
  const softLimitBytes = spec.reservations?.memoryBytes ?? 0;
  return {
    Image: imageOf(task),
    Cmd: spec.command,
    // One empty word is how the engine is told to drop the image's entrypoint.
    Entrypoint: entrypoint?.length === 0 ? [''] : entrypoint,
    Env: Object.entries(environmentOf(task)).map(([key, value]) => `${key}=${value}`),
    Labels: containerLabels(task, owner),
    ExposedPorts: Object.fromEntries(Object.keys(portBindings).map((key) => [key, {}])),
    Healthcheck: spec.healthcheck && healthcheckOf(spec.healthcheck),
    StopSignal: spec.stopSignal,
    StopTimeout: spec.stopGraceMs === undefined ? undefined : Math.ceil(spec.stopGraceMs / 1000),
    HostConfig: {
      RestartPolicy: { Name: 'no' },
      NetworkMode: spec.networkMode ?? network?.name,
      PortBindings: portBindings,
      Binds: mounts.filter(needsOldForm).map(oldFormOf),
      Mounts: mounts.filter((mount) => !needsOldForm(mount)).map((mount) => mountOf(mount, task.stack)),
      NanoCpus: limits?.cpus && Math.round(limits.cpus * 1e9),
      Memory: limits?.memoryBytes,
      Devices: deviceNodesOf(task),
      DeviceRequests: deviceRequestsOf(task),
      Runtime: spec.runtime,
      LogConfig: spec.logging && { Type: spec.logging.driver, Config: spec.logging.options },
      PidsLimit: limits?.pids,
      MemoryReservation: softLimitBytes >= MIN_SOFT_LIMIT_BYTES ? softLimitBytes : undefined,
    },
    NetworkingConfig: network && { EndpointsConfig: { [network.name]: endpointOf(network) } },
  };
}
