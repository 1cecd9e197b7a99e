import type { Finding } from '../../shared/protocol/doctor.ts';
import type { EngineInfo } from '../docker/client.ts';
import { finding } from '../util/finding.ts';

/** The folders that a snap has in common with its host. */
const SHARED = /^\/(var\/snap\/docker|home|root|mnt|media)\//;

/** Docker from snap has a root file system of its own, and binds nothing from the host's /var/lib, /opt or /srv. */
export function snapFindings(
  { DockerRootDir }: Pick<EngineInfo, 'DockerRootDir'>,
  agentFolder: string | undefined,
): Finding[] {
  if (!DockerRootDir.startsWith('/var/snap/') || SHARED.test(agentFolder ?? '')) return [];
  const problem = `Docker is from snap, and can't see ${agentFolder ?? "Berth's usual data directory"}, so a task with a config can't start`;
  const remedy =
    "install Docker from its own packages or the distribution's, or put the agent's --data-dir below /var/snap/docker/common";
  return [finding('snap', problem, remedy)];
}
