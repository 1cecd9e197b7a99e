import type { Assignment } from '../../../shared/model/task.ts';
import {
  CREATE_VOLUME,
  LIST_ANONYMOUS,
  MAX_INVENTORY_VOLUMES,
  REMOVE_VOLUME,
  TAKE_INVENTORY,
} from '../../../shared/protocol/volumes.ts';
import type { Cancel } from '../../../shared/util/clock.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { pause } from '../../../shared/util/wait.ts';
import type { ContainerView } from '../../docker/engine.ts';
import type { HostContext } from '../context.ts';
import { type Handler, handle, type TaskHook } from '../task-hook.ts';
import { AnonymousVolumes } from './anonymous.ts';
import { ComposeProjects } from './compose-projects.ts';
import { usersOfVolume } from './containers.ts';
import { Copies, type CopyTools } from './copies.ts';
import { type Disk, hostDisk } from './disk.ts';
import { DuplicateWriters } from './duplicate-writers.ts';
import { FirstWrites } from './first-writes.ts';
import { takeInventory } from './inventory.ts';
import { OldCopies } from './old-copies.ts';
import { SeenData } from './seen-data.ts';
import { type Files, hostFiles } from './staging/files.ts';
import { FolderMarks } from './staging/folder-marks.ts';
import { Staging } from './staging/index.ts';
import { describeStandbyCopy, type StandbyCopy, standbyCopies } from './staging/standby-copies.ts';

/** A Compose project's containers come up in a burst, and pruned images go in one. One look after this covers them all. */
const SETTLE_MS = 500;
/** For this long after its start, the agent has the manager's calls wait for the engine, which it may reach later. */
const FIRST_CONTACT_MS = 10_000;

/** The names of the volumes that a task mounts, and of its container's anonymous ones. */
function volumesOf({ container: { mounts = [] } }: Assignment, container?: ContainerView): string[] {
  const named = mounts.flatMap((mount) => (mount.type === 'volume' && mount.source ? [mount.source] : []));
  return [...new Set([...named, ...(container?.anonymous ?? []).map(({ name }) => name)])];
}

/**
 * The task hook for volumes and bound folders. It holds back a task that would put data at risk (seen-data.ts,
 * duplicate-writers.ts and copies.ts), passes anonymous volumes on within a slot, and answers the manager's calls about
 * volumes.
 */
export async function openVolumes(
  context: HostContext,
  disk: Disk = hostDisk(context.clock),
  tools?: CopyTools,
  files: Files = hostFiles,
): Promise<TaskHook> {
  const { clock, docker, owner, log } = context;
  const anonymous = await AnonymousVolumes.open(context, disk);
  const firstWrites = new FirstWrites(context, disk, anonymous);
  const copies = await Copies.open(context, tools);
  const seen = await SeenData.open(context, disk);
  const folderMarks = await FolderMarks.open({ context, disk });
  const staging = await Staging.open({ context, files, disk, copies, seen, folderMarks });
  const oldCopies = await OldCopies.open({ context, disk, copies, folderMarks });
  const writers = new DuplicateWriters(context, disk);
  const projects = new ComposeProjects(disk);
  let cancelNoting: Cancel | undefined;
  let cancelRestoring: Cancel | undefined;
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
        const waitMs = openedAtMs + FIRST_CONTACT_MS - clock.monotonicMs();
        if (waitMs > 0) await pause(clock, waitMs, signal, engineFound);
        return answer(params, signal);
      },
    };
  }

  /**
   * Records other orchestrators' containers. Once `docker compose down` has removed them, nothing shows which service
   * each anonymous volume belonged to.
   */
  function noteForeignSoon(): void {
    cancelNoting ??= clock.after(SETTLE_MS, () => {
      cancelNoting = undefined;
      anonymous
        .noteForeign()
        .then((containers) => projects.note(containers))
        .catch((error: unknown) => log.debug({ err: error }, "can't record the containers' anonymous volumes"));
    });
  }

  /** Marks are images that no container uses, so `docker image prune --all` removes them. */
  function restoreMarksSoon(): void {
    cancelRestoring ??= clock.after(SETTLE_MS, () => {
      cancelRestoring = undefined;
      // The marks of moves come first: without its own, an old copy would pass for its service's volume.
      Promise.all([copies.restoreMarks(), folderMarks.restore()])
        .then(() => anonymous.syncMarks())
        .catch((error: unknown) => log.debug({ err: error }, "can't restore the marks of volumes"));
    });
  }

  /**
   * For `berth volume rm`. It first removes the stopped containers of ended tasks that mount the volume, and refuses if
   * any other container does.
   */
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
    await staging.removeFoldersOf(volume);
    await api.removeVolume(volume);
    await seen.forget(volume);
    await copies.forgetIfGone(volume);
    await oldCopies.forget(volume);
    if (anonymous.get(volume)) await anonymous.syncMarks();
    return { wasThere: true };
  }

  return {
    async prepare(task, _signal, container) {
      // This comes first, or `seen` would record an unfinished or old copy as the task's data.
      const declared = volumesOf(task);
      await staging.guard(task);
      await copies.guard(declared);
      await seen.guard(task);
      const prepared = await anonymous.prepare(task, container);
      // The anonymous volumes are known only now.
      await copies.guard(volumesOf(prepared, container).filter((name) => !declared.includes(name)));
      await writers.guard(prepared, container);
      return prepared;
    },
    // A disk can be unmounted while the task waits for its lease or its network.
    beforeStart: (task) => seen.guard(task),
    afterStart(task) {
      writers.afterStart(task);
      seen.noteNew([task]).catch((error: unknown) => log.debug({ err: error }, "can't record a task's data"));
    },
    amend: (report, task, container) => firstWrites.amend(report, task, container),
    assigned(tasks) {
      for (const part of [seen, anonymous, writers, firstWrites, staging]) part.assigned(tasks);
    },
    excusedUntilMs: staging.excusedUntilMs,
    beforeRemove: (container) => anonymous.beforeRemove(container),
    foreignChanged: noteForeignSoon,
    imageDeleted: restoreMarksSoon,
    engineFound() {
      onEngine();
      noteForeignSoon();
      restoreMarksSoon();
      staging.finishPlacing();
      void oldCopies.takeDigests();
      copies.helpers.sweep().catch(warn);
    },
    async stop() {
      cancelNoting?.();
      cancelRestoring?.();
      oldCopies.stop();
      firstWrites.assigned([]);
    },
    async leave() {
      await staging.discard([], []).catch(warn);
      await copies.discardAll().catch(warn);
      await copies.helpers.sweep().catch(warn);
      const listCopies = async (): Promise<StandbyCopy[]> => standbyCopies(docker(), owner);
      for (const copy of (await listCopies().catch(warn)) ?? [])
        log.warn({ standbyCopy: copy.volume }, describeStandbyCopy(copy));
    },
    handlers: [
      handle(TAKE_INVENTORY, (request, signal) =>
        takeInventory({ docker, disk, anonymous, copies, folderMarks, seen, writers, projects }, request, signal),
      ),
      handle(LIST_ANONYMOUS, async () =>
        (await anonymous.list()).filter(({ lineage, isWritten }) => lineage || isWritten).slice(-MAX_INVENTORY_VOLUMES),
      ),
      handle(REMOVE_VOLUME, ({ volume, liveTaskIds }) => remove(volume, liveTaskIds)),
      handle(CREATE_VOLUME, async ({ volume, driver, options, labels }) => {
        await docker().createVolume({ Name: volume, Driver: driver, DriverOpts: options, Labels: labels });
        return {};
      }),
      ...copies.handlers(),
      ...oldCopies.handlers(),
      ...staging.handlers(),
    ].map(afterFirstContact),
  };
}
