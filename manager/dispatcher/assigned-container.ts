import type { Mount } from '../../shared/model/mount.ts';
import type { ContainerSpec } from '../../shared/model/spec.ts';
import type { Assignment } from '../../shared/model/task.ts';
import { imageReferenceOf } from '../core/images/pinning.ts';
import { grantedPorts } from '../core/state/ports.ts';
import type { DeviceGrant, Task } from '../core/state/records.ts';
import { withTemplatesExpanded } from './templates.ts';

/** The environment variables that tell a task of its generic resources, as in Swarm: the ids, or else the count. */
function genericVariables({ reservations }: ContainerSpec, granted: DeviceGrant[]): [string, string][] {
  return Object.entries(reservations?.generic ?? {}).map(([kind, count]) => [
    `DOCKER_RESOURCE_${kind.toUpperCase()}`,
    granted.flatMap(({ resource }) => (resource?.kind === kind ? resource.id : [])).join(',') || String(count),
  ]);
}

function gpusOf({ deviceRequests = [] }: ContainerSpec, granted: DeviceGrant[]): Assignment['gpus'] {
  const gpus = granted.filter(({ isNvidiaGpu }) => isNvidiaGpu);
  if (gpus.length === 0) return undefined;
  const requests = deviceRequests.filter((_request, index) => gpus.some(({ request }) => request === index));
  const options = Object.fromEntries(requests.flatMap((request) => Object.entries(request.options ?? {})));
  return {
    ids: [...new Set(gpus.map(({ id }) => id))],
    capabilities: [...new Set(['gpu', ...requests.flatMap(({ capabilities = [] }) => capabilities)])],
    options: Object.keys(options).length > 0 ? options : undefined,
  };
}

/**
 * A task's container with the scheduler's choices filled in: digest, ports, devices and host volumes. The agent then
 * has nothing left to choose.
 */
export function assignedContainer(task: Task): Pick<Assignment, 'container' | 'gpus'> {
  const { spec, grants } = task;
  const container = withTemplatesExpanded(task);
  const image = imageReferenceOf(spec);
  if (!grants && !container.reservations?.generic) return { container: { ...container, image } };
  const { deviceRequests: _, devices = [], mounts, environment, ...rest } = container;
  const granted = grants?.devices ?? [];
  const requested = granted.filter(({ request }) => request !== undefined);
  const paths = new Set(granted.flatMap((grant) => grant.paths ?? []));
  const allDevices = [...devices, ...[...paths].map((source) => ({ source }))];
  const variables = genericVariables(container, granted);
  if (requested.length > 0) variables.push(['BERTH_DEVICES', requested.map(({ id }) => id).join(',')]);
  const resolve = (mount: Mount): Mount =>
    mount.type === 'host-volume'
      ? { ...mount, type: 'bind', source: grants?.hostVolumes?.[mount.source] ?? '' }
      : mount;
  return {
    container: {
      ...rest,
      image,
      ports: grantedPorts(spec, grants),
      mounts: mounts?.map(resolve),
      devices: allDevices.length > 0 ? allDevices : undefined,
      environment: { ...environment, ...Object.fromEntries(variables) },
    },
    gpus: gpusOf(container, granted),
  };
}
