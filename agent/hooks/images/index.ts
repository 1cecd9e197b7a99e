import { PRE_PULL } from '../../../shared/protocol/images.ts';
import { KEEP_IMAGES } from '../../../shared/protocol/standby.ts';
import type { HostContext } from '../context.ts';
import { handle, type TaskHook } from '../task-hook.ts';
import { imageHandlers } from './calls.ts';
import { DEFAULT_KEEP_MS, ImageCollector } from './collector.ts';
import { ImageFetcher, namesOf } from './fetcher.ts';
import { findImageDisk, PrePulls } from './pre-pull.ts';

/**
 * The task hook that fetches tasks' images, removes them once they are unused, and answers the manager's questions
 * about images.
 */
export async function openImages(context: HostContext): Promise<TaskHook> {
  const collector = await ImageCollector.open(context, () => context.config().images?.keep_unused ?? DEFAULT_KEEP_MS);
  const fetcher = new ImageFetcher(context, collector);
  let ofTasks: string[] | undefined;
  /** The images of the services that this node is the standby of, or that are moving to it. */
  const expected = new Map<string, string[]>();
  const noteNeeded = (): void => ofTasks && collector.setNeeded([...ofTasks, ...[...expected.values()].flat()]);
  const keepImages = handle(KEEP_IMAGES, async ({ key, tasks }, signal) => {
    if (tasks.length > 0) expected.set(key, tasks.flatMap(namesOf));
    else expected.delete(key);
    noteNeeded();
    const engine = context.session();
    if (!engine) throw new Error("the Docker engine can't be reached");
    for (const task of tasks) if (!(await fetcher.has(task, engine))) await fetcher.fetch(task, engine, signal);
    return {};
  });
  const prePulls = new PrePulls({ context, fetcher, collector, findDisk: () => findImageDisk(context) });
  const prePull = handle(PRE_PULL, async ({ tasks }) => {
    prePulls.set(tasks);
    return {};
  });
  return {
    images: fetcher,
    prepare: (task) => fetcher.prepare(task),
    assigned: (tasks) => {
      ofTasks = tasks.flatMap(namesOf);
      noteNeeded();
    },
    engineFound: () => collector.sweepSoon(),
    beforeRemove: async () => collector.sweepSoon(),
    handlers: [...imageHandlers(context), keepImages, prePull],
    leave: () => prePulls.stop().then(() => collector.leave()),
    stop: () => prePulls.stop().then(() => collector.stop()),
  };
}
