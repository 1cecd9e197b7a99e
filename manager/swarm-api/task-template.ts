import { isIP } from 'node:net';
import type { Mount } from '../../shared/model/mount.ts';
import { parsePlatform } from '../../shared/model/platform.ts';
import type { FileMount } from '../../shared/model/secrets.ts';
import type { ContainerSpec } from '../../shared/model/spec.ts';
import { imageReferenceOf } from '../core/images/pinning.ts';
import { wantedNetworks } from '../core/network/attachments.ts';
import { stopGraceMsOf } from '../core/state/queries.ts';
import type { Spec } from '../core/state/records.ts';
import type { State } from '../core/state/state.ts';
import { idOf, NAMESPACE_LABEL, nanos } from './encoding.ts';
import { genericResourcesOf } from './nodes.ts';

// Renders a spec as Swarm's task template. Each field is copied by name, so that a field which a spec gains can't leak.
// The environment, the command, the entrypoint, a health check's test and all drivers' options are left out on purpose:
// people put passwords in each of them.

function some<Item>(items: Item[] | undefined): Item[] | undefined {
  return items?.length ? items : undefined;
}

function mountOf(mount: Mount): object {
  const common = { Target: mount.target, ReadOnly: mount.readOnly };
  switch (mount.type) {
    case 'bind':
      return {
        Type: 'bind',
        Source: mount.source,
        ...common,
        BindOptions: mount.propagation && { Propagation: mount.propagation },
      };
    case 'tmpfs': {
      const [SizeBytes, Mode] = [mount.sizeBytes, mount.mode && mount.mode & 0o7777];
      return { Type: 'tmpfs', ...common, TmpfsOptions: SizeBytes || Mode ? { SizeBytes, Mode } : undefined };
    }
    case 'csi':
      return { Type: 'cluster', Source: mount.volumeId, ...common };
    default:
      return { Type: 'volume', Source: mount.source, ...common };
  }
}

function filesOf({ stack, container }: Spec, kind: 'secret' | 'config'): object[] | undefined {
  const Kind = kind === 'secret' ? 'Secret' : 'Config';
  const referenceTo = ({ name, target, external, uid = 0, gid = 0, mode = 0o444 }: FileMount): object => {
    const fullName = external ? name : `${stack}_${name}`;
    const Name = target.replace(kind === 'secret' ? /^\/run\/secrets\// : /^\/(?=[^/]+$)/, '');
    return {
      File: { Name, UID: String(uid), GID: String(gid), Mode: mode },
      [`${Kind}ID`]: idOf(kind, fullName),
      [`${Kind}Name`]: fullName,
    };
  };
  return some(container.files?.filter((file) => file.kind === kind).map(referenceTo));
}

function capabilitiesOf(names: string[] | undefined): string[] | undefined {
  return names?.map((name) => name.toUpperCase().replace(/^(?!CAP_|ALL$)/, 'CAP_'));
}

function containerOf(spec: Spec, withDefaults: boolean): object {
  const { labels, mounts, healthcheck, stopSignal, stopGraceMs, settings = {} } = spec.container;
  const { dnsSearch: Search, dnsOptions: Options } = settings;
  // Newer clients parse these, and refuse the whole list for one that is no address.
  const Nameservers = settings.dns?.filter((server) => isIP(server));
  return {
    Image: imageReferenceOf(spec),
    Labels: { ...labels, [NAMESPACE_LABEL]: spec.stack },
    Hostname: settings.hostname,
    Dir: settings.workingDir,
    User: settings.user,
    Groups: settings.groupAdd,
    Init: settings.init,
    StopSignal: stopSignal,
    TTY: settings.tty,
    OpenStdin: settings.stdinOpen,
    ReadOnly: settings.readOnly,
    Mounts: some(mounts?.map(mountOf)),
    StopGracePeriod: nanos(withDefaults ? stopGraceMsOf(spec) : stopGraceMs, 1e6),
    Healthcheck: healthcheck && {
      Test: healthcheck.test?.[0] === 'NONE' ? ['NONE'] : undefined,
      Interval: nanos(healthcheck.intervalMs, 1e6),
      Timeout: nanos(healthcheck.timeoutMs, 1e6),
      StartPeriod: nanos(healthcheck.startPeriodMs, 1e6),
      StartInterval: nanos(healthcheck.startIntervalMs, 1e6),
      Retries: healthcheck.retries,
    },
    Hosts: settings.extraHosts?.map((entry) => entry.replace(/^([^:]*):(.*)$/, '$2 $1')),
    DNSConfig: Nameservers || Search || Options || withDefaults ? { Nameservers, Search, Options } : undefined,
    Secrets: filesOf(spec, 'secret'),
    Configs: filesOf(spec, 'config'),
    Isolation: 'default',
    Sysctls: settings.sysctls,
    CapabilityAdd: capabilitiesOf(settings.capAdd),
    CapabilityDrop: capabilitiesOf(settings.capDrop),
    Ulimits: settings.ulimits?.map(({ name, hard, soft }) => ({ Name: name, Hard: hard, Soft: soft })),
  };
}

function resourcesOf({ limits, reservations }: ContainerSpec): object {
  return {
    Limits: limits && { NanoCPUs: nanos(limits.cpus, 1e9), MemoryBytes: limits.memoryBytes, Pids: limits.pids },
    Reservations: reservations && {
      NanoCPUs: nanos(reservations.cpus, 1e9),
      MemoryBytes: reservations.memoryBytes,
      GenericResources: genericResourcesOf(reservations.generic),
    },
  };
}

function placementOf({ placement, container: { platform } }: Spec): object {
  const platforms = placement.platforms ?? (platform === undefined ? placement.imagePlatforms : [platform]);
  return {
    Constraints: some(placement.constraints),
    Preferences: some(placement.spreadOver?.map((SpreadDescriptor) => ({ Spread: { SpreadDescriptor } }))),
    MaxReplicas: placement.maxReplicasPerNode,
    Platforms: platforms?.map(parsePlatform).map(({ os, arch }) => ({ Architecture: arch, OS: os })),
  };
}

/** Swarm's TaskSpec. */
export function templateOf(state: State, spec: Spec, withDefaults = false): object {
  const { container } = spec;
  const { restart = withDefaults ? { condition: 'any' } : undefined, logging } = container;
  const networks = wantedNetworks(state, spec);
  return {
    ContainerSpec: containerOf(spec, withDefaults),
    Resources: resourcesOf(container),
    RestartPolicy: restart && {
      Condition: restart.condition,
      Delay: nanos(restart.delayMs, 1e6),
      MaxAttempts: restart.maxAttempts ?? 0,
      Window: nanos(restart.windowMs, 1e6),
    },
    Placement: placementOf(spec),
    Networks: some(networks.map(({ name, aliases }) => ({ Target: idOf('network', name), Aliases: aliases }))),
    LogDriver: logging?.driver === undefined ? undefined : { Name: logging.driver },
    ForceUpdate: spec.restarts ?? 0,
  };
}
