import { EngineError } from '../../docker/engine.ts';
import type { HostContext } from '../context.ts';
import type { TaskHook } from '../task-hook.ts';

const SWITCHED_OFF = 'the agent was started with BERTH_CLUSTER_NETWORK=off; start it without that';

/** Opens the cluster network's task hook. The code behind it isn't loaded if the network is switched off. */
export async function openNetwork(context: HostContext): Promise<TaskHook> {
  if (process.env.BERTH_CLUSTER_NETWORK === 'off') {
    return {
      fingerprint: () => ({ clusterNetwork: { obstacle: SWITCHED_OFF } }),
      async prepare(task) {
        if (task.network) throw new EngineError('transient', `waiting for the cluster network: ${SWITCHED_OFF}`);
        return task;
      },
    };
  }
  const { ClusterNetwork } = await import('./cluster-network.ts');
  const network = new ClusterNetwork(context);
  await network.open().catch(async (error: unknown) => {
    await network.stop();
    throw error;
  });
  return network;
}
