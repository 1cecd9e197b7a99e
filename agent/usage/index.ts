import { READ_DISKS, READ_TASK_USAGE, READ_USAGE } from '../../shared/protocol/usage.ts';
import { diskUsage } from '../../shared/util/disk-usage.ts';
import type { HostContext } from '../hooks/context.ts';
import { handle, type TaskHook } from '../hooks/task-hook.ts';
import type { Meter } from './meter.ts';
import type { TaskMeter } from './tasks.ts';

/** Answers the manager's calls for what the host, its disks and its tasks use. Each meter is loaded at its first call. */
export async function openUsage(context: HostContext): Promise<TaskHook> {
  let taskMeter: Promise<TaskMeter> | undefined;
  let meter: Promise<Meter> | undefined;
  return {
    handlers: [
      handle(READ_USAGE, async ({ gpus }) => {
        meter ??= import('./meter.ts').then(({ Meter }) => new Meter());
        return (await meter).read(gpus);
      }),
      handle(READ_TASK_USAGE, async () => {
        taskMeter ??= import('./tasks.ts').then(({ TaskMeter }) => new TaskMeter(context));
        return (await taskMeter).read();
      }),
      handle(READ_DISKS, async (paths) => {
        const info = await context.docker().info();
        return diskUsage([info.DockerRootDir, context.folder, ...paths]);
      }),
    ],
  };
}
