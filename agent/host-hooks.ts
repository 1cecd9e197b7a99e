// Lists the task hooks of a real host, and opens them.

import { ManagerClient } from '../shared/client/client.ts';
import { EngineError } from './docker/engine.ts';
import { DockerSession } from './docker/session.ts';
import { openDoctor } from './doctor/index.ts';
import { openCni } from './hooks/cni/index.ts';
import type { HostContext } from './hooks/context.ts';
import { openCsi } from './hooks/csi/index.ts';
import { openGpuGroups } from './hooks/gpus/groups.ts';
import { openNvidiaNodes } from './hooks/gpus/nvidia.ts';
import { openImages } from './hooks/images/index.ts';
import { openLeases } from './hooks/leases/index.ts';
import { openListeners } from './hooks/listeners/index.ts';
import { openNetwork } from './hooks/network/index.ts';
import { openOneOffs } from './hooks/one-offs.ts';
import { openFiles } from './hooks/secrets/index.ts';
import { openSwarmLinks } from './hooks/swarm-api/index.ts';
import type { TaskHook } from './hooks/task-hook.ts';
import { openUpgrade } from './hooks/upgrade.ts';
import { openVolumes } from './hooks/volumes/index.ts';
import { openUsage } from './usage/index.ts';

/** In the order in which the hooks prepare a task and amend its report. */
const OPENERS = [
  openImages,
  openFiles,
  openVolumes,
  openCsi,
  openGpuGroups,
  openNvidiaNodes,
  openSwarmLinks,
  // It reads the exposed ports that the hook above reports, and the network's hook reads whether it left the task up.
  openListeners,
  openCni,
  openNetwork,
  // It comes late, so that little time passes between its look at a lease and the start.
  openLeases,
  // It comes after every hook that may hold a start back.
  openOneOffs,
  openDoctor,
  openUsage,
  openUpgrade,
];

/** The part of a hook's context that is known only once the node has joined a cluster. */
export type Membership = Pick<
  HostContext,
  'owner' | 'nodeId' | 'factsChanged' | 'reportsChanged' | 'session' | 'credential'
>;

export type Host = Pick<HostContext, 'folder' | 'state' | 'clock' | 'log' | 'config' | 'configFault' | 'selfUpgrade'>;

export async function hostTaskHooks(host: Host, member: Membership): Promise<TaskHook[]> {
  const client = new ManagerClient(member.credential);
  const context: HostContext = {
    ...host,
    ...member,
    docker() {
      const current = member.session();
      if (current instanceof DockerSession) return current.api;
      throw new EngineError('transient', "the Docker engine can't be reached");
    },
    manager: () => client,
  };
  return [...(await Promise.all(OPENERS.map((open) => open(context)))), { stop: async () => client.close() }];
}
