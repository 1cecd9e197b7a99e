import { READ_USAGE } from '../../shared/protocol/usage.ts';
import { handle, type TaskHook } from '../hooks/task-hook.ts';
import type { Meter } from './meter.ts';

/** Answers the manager's call for the host's usage. The meter is loaded at the first call. */
export async function openUsage(): Promise<TaskHook> {
  let meter: Promise<Meter> | undefined;
  return {
    handlers: [
      handle(READ_USAGE, async ({ gpus }) => {
        meter ??= import('./meter.ts').then(({ Meter }) => new Meter());
        return (await meter).read(gpus);
      }),
    ],
  };
}
