import { dirname } from 'node:path';
import { CHECK_HOST, PROBE_PATHS, PROBE_TASKS, READ_CLOCK } from '../../shared/protocol/doctor.ts';
import type { HostContext } from '../hooks/context.ts';
import { handle, type TaskHook } from '../hooks/task-hook.ts';
import { finding } from '../util/finding.ts';

/** The task hook that answers `berth doctor`. The checks are imported only when they are asked for. */
export async function openDoctor({ clock, folder, state, docker, configFault }: HostContext): Promise<TaskHook> {
  return {
    handlers: [
      handle(READ_CLOCK, async () => clock.nowMs()),
      handle(CHECK_HOST, async (_none, signal) => [
        ...(await (await import('./host.ts')).examineHost(signal, dirname(folder), state)),
        finding(
          'config file',
          configFault?.(),
          "correct the file; the agent goes on with its last valid config, but won't start again with this one",
        ),
      ]),
      handle(PROBE_PATHS, async ({ subnet, peers, mtu }) => {
        const { probePath } = await import('./probes.ts');
        return Promise.all(peers.map((peer) => probePath(subnet, peer, mtu)));
      }),
      handle(PROBE_TASKS, async (probes) => {
        const { probeTasks } = await import('./probes.ts');
        return Promise.all(probes.map((probe) => probeTasks(docker, probe)));
      }),
    ],
  };
}
