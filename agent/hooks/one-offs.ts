import { AWAITS_CLIENT } from '../../shared/model/task.ts';
import type { RunningCommand } from '../docker/engine.ts';
import { attachTo } from '../docker/exec.ts';
import type { HostContext } from './context.ts';
import type { TaskHook } from './task-hook.ts';

interface Client {
  signal: AbortSignal;
  /** Set once the client is attached to the container. */
  running?: RunningCommand;
  resolve(running: RunningCommand): void;
}

/**
 * The task hook for `berth run`. A one-off container starts only with its client attached, so none of its output is
 * missed, and it never runs unwatched, as it otherwise might after a restore.
 */
export async function openOneOffs({ docker, clock }: HostContext): Promise<TaskHook> {
  const clients = new Map<string, Client>();
  return {
    attachClient(taskId, signal) {
      return new Promise((resolve, reject) => {
        clients.set(taskId, { signal, resolve });
        signal.addEventListener('abort', () => {
          clients.delete(taskId);
          reject(signal.reason);
        });
      });
    },
    async beforeStart(task, container) {
      if (!task.attach) return;
      const client = clients.get(task.id);
      if (!client) throw new Error(AWAITS_CLIENT);
      client.running = await attachTo({ api: docker(), clock }, container.id, task.attach, client.signal);
    },
    // A start that fails is left to the task's report, which has the reason.
    amend(report, task) {
      const client = report.started ? clients.get(task.id) : undefined;
      if (!client?.running) return report;
      clients.delete(task.id);
      // Engines before API 1.42 ignore the size that the container was created with.
      if (task.attach?.size) void client.running.resize(task.attach.size);
      client.resolve(client.running);
      return report;
    },
  };
}
