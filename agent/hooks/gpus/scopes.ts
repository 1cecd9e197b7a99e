// Reads and adds to the devices that systemd allows a running container. Under Docker's systemd cgroup driver, each
// container is a scope, and a reload holds it to that scope's `DeviceAllow`.
import type { DockerClient } from '../../docker/client.ts';
import type { HostFiles } from '../../util/host-files.ts';
import { run } from '../../util/programs.ts';
import { deviceNodesFor } from './toolkit.ts';

/** Every NVIDIA GPU needs this node. runc names it by its numbers. */
const CONTROL_NODE = '/dev/nvidiactl';
const CONTROL_ALLOWED = /^DeviceAllow=\/dev\/(nvidiactl|char\/195:255) /m;

/** A running container whose NVIDIA GPUs systemd doesn't know of. */
export interface ExposedContainer {
  scope: string;
  service: string;
  gpuIds: string[];
}

/** Looks among the containers that have all of `labels`. */
export async function exposedContainers(
  api: DockerClient,
  files: HostFiles,
  labels: string[],
): Promise<ExposedContainer[]> {
  if (!(await files.has(CONTROL_NODE)) || (await api.info()).CgroupDriver !== 'systemd') return [];
  const exposed: ExposedContainer[] = [];
  for (const { Id, Labels } of await api.listContainers({ label: labels, status: ['running'] })) {
    const requests = (await api.inspectContainer(Id))?.HostConfig.DeviceRequests ?? [];
    const gpuIds = requests.flatMap(({ Driver, DeviceIDs }) => (Driver === 'nvidia' && DeviceIDs) || []);
    if (gpuIds.length === 0) continue;
    const scope = `docker-${Id}.scope`;
    const rules = await run('systemctl', ['show', '--property=DevicePolicy,DeviceAllow', scope]);
    if (/^DevicePolicy=strict$/m.test(rules) && !CONTROL_ALLOWED.test(rules))
      exposed.push({ scope, service: Labels['berth.service'] ?? '', gpuIds });
  }
  return exposed;
}

/** This also gives back what a reload has taken already. It lasts until the container stops. */
export async function allowGpus(files: HostFiles, { scope, gpuIds }: ExposedContainer): Promise<void> {
  const rules = (await deviceNodesFor(files, gpuIds)).map((node) => `DeviceAllow=${node} rw`);
  if (rules.length > 0) await run('systemctl', ['set-property', '--runtime', scope, ...rules]);
}
