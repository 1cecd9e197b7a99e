// Keeps a container's NVIDIA GPUs through a `systemctl daemon-reload`. NVIDIA's hook allows their device nodes in the
// container's cgroup without telling systemd, whose next reload withdraws that. Nodes that Docker itself is asked for
// are known to systemd, and stay.
import type { Assignment } from '../../../shared/model/task.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { EngineError } from '../../docker/engine.ts';
import { ownerFilter } from '../../docker/labels.ts';
import { HostFiles } from '../../util/host-files.ts';
import type { HostContext } from '../context.ts';
import type { TaskHook } from '../task-hook.ts';
import { allowGpus, exposedContainers } from './scopes.ts';
import { deviceNodesFor } from './toolkit.ts';

const CARD_NODE = /^\/dev\/nvidia\d+$/;
const WSL_NODE = '/dev/dxg';

/** Under WSL the toolkit knows no single card, only `all`. CUDA's own variable then picks the task's. */
function underWsl(task: Assignment, gpus: NonNullable<Assignment['gpus']>): Assignment {
  const environment = { CUDA_VISIBLE_DEVICES: gpus.ids.join(','), ...task.container.environment };
  return { ...task, gpus: { ...gpus, ids: ['all'] }, container: { ...task.container, environment } };
}

export function nvidiaNodes(files: HostFiles, context: Pick<HostContext, 'log' | 'docker' | 'owner'>): TaskHook {
  const { log, docker, owner } = context;
  /** For containers that an earlier agent created, and for runc 1.1.3 to 1.1.6, which hide NVIDIA's nodes from systemd. */
  const protectRunning = async (labels: string[]): Promise<void> => {
    const warn = (error: unknown): void => log.warn({}, `a reload of systemd may take GPUs away: ${messageOf(error)}`);
    try {
      for (const container of await exposedContainers(docker(), files, [...ownerFilter(owner), ...labels]))
        await allowGpus(files, container).catch(warn);
    } catch (error) {
      warn(error);
    }
  };
  return {
    engineFound: () => void protectRunning([]),
    afterStart: ({ id, gpus }) => void (gpus && protectRunning([`berth.task=${id}`])),
    async prepare(assigned, _signal, container) {
      if (!assigned.gpus?.ids.length) return assigned;
      const task = (await files.has(WSL_NODE)) ? underWsl(assigned, assigned.gpus) : assigned;
      // NVIDIA's hook will most likely fail in the same way, and its error then becomes the task's reason.
      const nodes = await deviceNodesFor(files, task.gpus?.ids ?? []).catch((error: unknown) => {
        log.warn({ task: task.id }, `a reload of systemd may take its GPUs away: ${messageOf(error)}`);
        return [];
      });
      if (nodes.length === 0) return task;
      const { devices: own = [] } = task.container;
      const added = nodes.filter((node) => !own.some(({ source, target = source }) => target === node));
      const devices = [...own, ...added.map((source) => ({ source }))];
      // Cards can be numbered anew at a boot, and the container would then reach another task's.
      const created: { PathOnHost: string }[] =
        (container && (await docker().inspectContainer(container.id))?.HostConfig.Devices) ?? [];
      const stale = created.find(
        ({ PathOnHost }) => CARD_NODE.test(PathOnHost) && !devices.some(({ source }) => source === PathOnHost),
      );
      if (stale) throw new EngineError('refused', `${stale.PathOnHost} is no longer its GPU`);
      return { ...task, container: { ...task.container, devices } };
    },
  };
}

export async function openNvidiaNodes(context: HostContext): Promise<TaskHook> {
  return nvidiaNodes(new HostFiles('/'), context);
}
