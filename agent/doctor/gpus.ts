import type { Finding } from '../../shared/protocol/doctor.ts';
import { someNames } from '../../shared/util/text.ts';
import type { DockerClient } from '../docker/client.ts';
import { exposedContainers } from '../hooks/gpus/scopes.ts';
import { finding } from '../util/finding.ts';
import type { HostFiles } from '../util/host-files.ts';

/** Names the services from which a reload of systemd would take their NVIDIA GPUs, or has taken them. */
export async function gpuFindings(api: DockerClient, files: HostFiles): Promise<Finding[]> {
  const exposed = await exposedContainers(api, files, ['berth.service']).catch(() => []);
  const services = [...new Set(exposed.map(({ service }) => service))].sort();
  if (services.length === 0) return [];
  const problem = `systemd doesn't know of the GPUs of ${someNames(services)}, so "systemctl daemon-reload" takes them away`;
  const remedy = 'see why in the agent\'s log, check "nvidia-container-cli list", and restart the agent';
  return [finding('GPU access', problem, remedy)];
}
