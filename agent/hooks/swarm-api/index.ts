import { lstatSync } from 'node:fs';
import { SWARM_SOCKET } from '../../../shared/model/swarm-socket.ts';
import { every } from '../../../shared/util/clock.ts';
import type { HostContext } from '../context.ts';
import type { TaskHook } from '../task-hook.ts';
import { DetailReporter } from './details.ts';
import { SocketLinks } from './links.ts';

/** The socket is polled, because a manager on this host may start after the agent, or be stopped for good. */
const SOCKET_POLL_MS = 5000;

function hasSocket(): boolean {
  try {
    return lstatSync(SWARM_SOCKET).isSocket();
  } catch {
    return false;
  }
}

/**
 * The task hook for the Swarm API. It reports whether the host has the socket, links tasks to the socket, and adds the
 * details that the API shows to tasks' reports.
 */
export async function openSwarmLinks(context: HostContext): Promise<TaskHook> {
  const links = await new SocketLinks(context).load();
  const details = new DetailReporter();
  let reported: boolean | undefined;
  const stopPolling = every(context.clock, SOCKET_POLL_MS, () => {
    if (reported === !hasSocket()) context.factsChanged();
  });
  return {
    fingerprint() {
      reported = hasSocket();
      return { swarmSocket: reported };
    },
    prepare: (task) => links.prepare(task),
    held: () => links.held(),
    release: (taskId) => links.release(taskId),
    leave: () => links.leave(),
    amend: (report, task, container) => details.amend(report, task, container),
    assigned: (tasks) => details.assigned(tasks),
    stop: async () => stopPolling(),
  };
}
