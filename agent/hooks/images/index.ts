import type { HostContext } from '../context.ts';
import type { TaskHook } from '../task-hook.ts';
import { imageHandlers } from './calls.ts';
import { DEFAULT_KEEP_MS, ImageCollector } from './collector.ts';
import { ImageFetcher, namesOf } from './fetcher.ts';

/**
 * The task hook that fetches tasks' images, removes them once they are unused, and answers the manager's questions
 * about images.
 */
export async function openImages(context: HostContext): Promise<TaskHook> {
  const collector = await ImageCollector.open(context, () => context.config().images?.keep_unused ?? DEFAULT_KEEP_MS);
  const fetcher = new ImageFetcher(context, collector);
  return {
    images: fetcher,
    prepare: (task) => fetcher.prepare(task),
    assigned: (tasks) => collector.setNeeded(tasks.flatMap(namesOf)),
    engineFound: () => collector.sweepSoon(),
    beforeRemove: async () => collector.sweepSoon(),
    handlers: imageHandlers(context),
    leave: () => collector.leave(),
    stop: () => collector.stop(),
  };
}
