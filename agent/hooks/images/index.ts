import type { HostContext } from '../context.ts';
import type { TaskHook } from '../task-hook.ts';
import { imageHandlers } from './calls.ts';
import { namesOf, Supply } from './supply.ts';
import { DEFAULT_KEEP_MS, Tidier } from './tidy.ts';

export async function openImages(context: HostContext): Promise<TaskHook> {
  const tidier = await Tidier.open(context, () => context.config().images?.keep_unused ?? DEFAULT_KEEP_MS);
  const supply = new Supply(context, tidier);
  return {
    images: supply,
    prepare: (task) => supply.prepare(task),
    assigned: (tasks) => tidier.want(tasks.flatMap(namesOf)),
    engineFound: () => tidier.lookSoon(),
    beforeRemove: async () => tidier.lookSoon(),
    handlers: imageHandlers(context),
    leave: () => tidier.leave(),
    stop: () => tidier.stop(),
  };
}
