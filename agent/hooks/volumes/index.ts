import { isAnonymous } from '../../../shared/model/storage.ts';
import {
  CREATE_VOLUME,
  type InventoryAnswer,
  type InventoryRequest,
  LIST_ANONYMOUS,
  MAX_FOREIGN_WRITERS,
  MAX_INVENTORY_VOLUMES,
  type PathKind,
  REMOVE_VOLUME,
  TAKE_INVENTORY,
} from '../../../shared/protocol/volumes.ts';
import type { Cancel } from '../../../shared/util/clock.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { pause } from '../../../shared/util/wait.ts';
import type { FoundPath } from '../../util/mount-table.ts';
import type { HostContext } from '../context.ts';
import { type Handler, handle, type TaskHook } from '../task-hook.ts';
import { AnonymousVolumes } from './anonymous.ts';
import { ComposeProjects } from './compose-projects.ts';
import { Copies, type CopyTools } from './copies.ts';
import { type Disk, hostDisk } from './disk.ts';
import { DuplicateWriters } from './duplicate-writers.ts';
import { foundVolumeOf, isPlainVolume, usersOfVolume } from './engine-volumes.ts';
import { FirstWrites } from './first-writes.ts';
import { SeenData } from './seen-data.ts';

/** A Compose project's containers come up in a burst, and one look serves them all. */
const FOREIGN_SETTLE_MS = 500;
const PATH_KINDS: Record<FoundPath['kind'], PathKind> = {
  directory: 'directory',
  empty: 'directory',
  file: 'other',
  special: 'other',
  missing: 'missing',
};
/** An agent that has just started can be connected before it has reached its engine. */
const FIRST_CONTACT_MS = 10_000;

export async function openVolumes(
  context: HostContext,
  disk: Disk = hostDisk(context.clock),
  tools?: CopyTools,
): Promise<TaskHook> {
  const { clock, docker, owner, log } = context;
  const anonymous = await AnonymousVolumes.open(context, disk);
  const firstWrites = new FirstWrites(context, disk, anonymous);
  const copies = await Copies.open(context, tools);
  const seen = await SeenData.open(context, disk);
  const twins = new DuplicateWriters(context, disk);
  const projects = new ComposeProjects(disk);
  let cancelNoting: Cancel | undefined;
  const openedAtMs = clock.monotonicMs();
  let onEngine = (): void => undefined;
  const engineFound = new Promise<void>((resolve) => {
    onEngine = resolve;
  });
  const warn = (error: unknown): void => log.warn({}, `can't clean up after a volume's move: ${messageOf(error)}`);

  function afterFirstContact({ name, answer }: Handler): Handler {
    return {
      name,
      async answer(params, signal) {
        const patienceMs = openedAtMs + FIRST_CONTACT_MS - clock.monotonicMs();
        if (patienceMs > 0) await pause(clock, patienceMs, signal, engineFound);
        return answer(params, signal);
      },
    };
  }

  /** Once `docker compose down` has removed its containers, nothing else says whose their anonymous volumes were. */
  function noteForeignSoon(): void {
    cancelNoting ??= clock.after(FOREIGN_SETTLE_MS, () => {
      cancelNoting = undefined;
      anonymous
        .noteAll()
        .then((containers) => projects.note(containers))
        .catch((error: unknown) => log.debug({ err: error }, 'anonymous volumes were not noted'));
    });
  }

  async function takeInventory(
    { paths, stack, anonymous: asked = [] }: InventoryRequest,
    signal: AbortSignal,
  ): Promise<InventoryAnswer> {
    const [found, writers, left] = await Promise.all([
      disk.look(paths),
      stack && twins.foreignWriters(new Set([...paths, ...stack.volumes])),
      stack && anonymous.leftBy(stack.name),
      seen.noteNew(),
    ]);
    if (stack) projects.note(await anonymous.noteAll());
    const all = await docker().listVolumes({}, { signal });
    const marks = await copies.marksOf(all);
    const wanted = new Set([...asked, ...(left ?? []).map(({ volume }) => volume)]);
    const named = all.filter(({ Name }) => !isAnonymous(Name) || wanted.has(Name) || marks.get(Name));
    // A part of the list would pass for all of it.
    if (named.length > MAX_INVENTORY_VOLUMES)
      throw new Error(`it has more than ${MAX_INVENTORY_VOLUMES} named volumes`);
    const volumes: InventoryAnswer['volumes'] = [];
    for (const volume of named)
      volumes.push({
        ...foundVolumeOf(volume),
        isEmpty: (isPlainVolume(volume) && (await disk.isEmpty(volume.Mountpoint))) || undefined,
        mark: marks.get(volume.Name),
      });
    return {
      volumes,
      paths: found.map((path) => path && PATH_KINDS[path.kind]),
      emptyPaths: found.flatMap((path, index) => (path?.kind === 'empty' ? [index] : [])),
      storage: await seen.storageOf(paths, found),
      writers: writers?.slice(0, MAX_FOREIGN_WRITERS),
      left: left?.slice(0, MAX_INVENTORY_VOLUMES),
      projects: stack && (await projects.like(stack)),
    };
  }

  async function remove(volume: string, liveTaskIds: string[]): Promise<{ wasThere: boolean }> {
    const api = docker();
    if (!(await api.inspectVolume(volume))) return { wasThere: false };
    await copies.helpers.sweep();
    const users = await usersOfVolume(api, owner, volume);
    const holder = users.find(({ isRunning, taskId }) => isRunning || !taskId || liveTaskIds.includes(taskId));
    if (holder)
      throw new Error(`the ${holder.isRunning ? 'running' : 'stopped'} container ${holder.name} uses ${volume}`);
    for (const user of users) {
      await anonymous.note(user);
      await api.removeContainer(user.id);
    }
    await api.removeVolume(volume);
    await seen.forget(volume);
    await copies.forgetIfGone(volume);
    return { wasThere: true };
  }

  return {
    async prepare(task, _signal, container) {
      await copies.guard(task);
      await seen.guard(task);
      const prepared = await anonymous.prepare(task, container);
      await copies.guard(prepared, container);
      await twins.guard(prepared, container);
      return prepared;
    },
    afterStart(task) {
      twins.afterStart(task);
      seen.noteNew([task]).catch((error: unknown) => log.debug({ err: error }, "a task's data was not noted"));
    },
    amend: (report, task, container) => firstWrites.amend(report, task, container),
    assigned(tasks) {
      for (const part of [seen, twins, firstWrites]) part.assigned(tasks);
    },
    beforeRemove: (container) => anonymous.note(container),
    foreignChanged: noteForeignSoon,
    engineFound() {
      onEngine();
      noteForeignSoon();
      copies.helpers.sweep().catch(warn);
    },
    async stop() {
      cancelNoting?.();
      firstWrites.assigned([]);
    },
    async leave() {
      await copies.discardAll().catch(warn);
      await copies.helpers.sweep().catch(warn);
    },
    handlers: [
      handle(TAKE_INVENTORY, takeInventory),
      handle(LIST_ANONYMOUS, async () =>
        (await anonymous.list()).filter(({ lineage }) => lineage).slice(-MAX_INVENTORY_VOLUMES),
      ),
      handle(REMOVE_VOLUME, ({ volume, liveTaskIds }) => remove(volume, liveTaskIds)),
      handle(CREATE_VOLUME, async ({ volume, driver, options, labels }) => {
        await docker().createVolume({ Name: volume, Driver: driver, DriverOpts: options, Labels: labels });
        return {};
      }),
      ...copies.handlers(),
    ].map(afterFirstContact),
  };
}
