import { messageOf } from '../../shared/errors.ts';
import {
  CREATE_VOLUME,
  isAnonymous,
  LIST_ANONYMOUS,
  MAX_STOCK_VOLUMES,
  MAX_STRANGERS,
  REMOVE_VOLUME,
  type StockAnswer,
  type StockRequest,
  type Stranger,
  TAKE_STOCK,
} from '../../shared/volumes.ts';
import type { HostContext } from '../facilities/context.ts';
import { type Facility, type Handler, handle } from '../facilities/facility.ts';
import { waitAtMost } from '../wait.ts';
import { AnonymousVolumes } from './anonymous.ts';
import { Copies } from './copies.ts';
import {
  deleteVolume,
  findVolume,
  foundVolumeOf,
  isEmptyVolume,
  listVolumes,
  usersOfVolume,
} from './engine-volumes.ts';
import { PathLooker } from './paths.ts';
import { Sightings } from './sightings.ts';
import { awaitForerunners, listStrangers } from './strangers.ts';

/** An agent that has just started can be connected before it has reached its engine. */
const FIRST_CONTACT_MS = 10_000;

export async function openVolumes(context: HostContext): Promise<Facility> {
  const { clock, docker, owner, log } = context;
  const looker = new PathLooker(clock);
  const anonymous = await AnonymousVolumes.open(context);
  const copies = await Copies.open(context);
  const sightings = await Sightings.open(context, looker);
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
        if (patienceMs > 0) await waitAtMost(clock, patienceMs, signal, engineFound);
        return answer(params, signal);
      },
    };
  }

  async function strangersTo({ paths, stack }: StockRequest): Promise<Stranger[] | undefined> {
    if (!stack) return undefined;
    const sources = new Set([...paths, ...stack.volumes]);
    return (await listStrangers(context))
      .filter(({ source, project }) => sources.has(source) || (project === stack.name && isAnonymous(source)))
      .slice(0, MAX_STRANGERS);
  }

  async function takeStock(request: StockRequest, signal: AbortSignal): Promise<StockAnswer> {
    const [states, strangers] = await Promise.all([
      looker.look(request.paths),
      strangersTo(request),
      sightings.noteNew(),
    ]);
    const all = await listVolumes(docker(), signal);
    const marks = await copies.marksOf(all);
    const named = all.filter((volume) => !isAnonymous(volume.Name));
    // A part of the list would pass for all of it.
    if (named.length > MAX_STOCK_VOLUMES) throw new Error(`it has more than ${MAX_STOCK_VOLUMES} named volumes`);
    const volumes: StockAnswer['volumes'] = [];
    for (const volume of named)
      volumes.push({
        ...foundVolumeOf(volume),
        isEmpty: (await isEmptyVolume(volume)) || undefined,
        mark: marks.get(volume.Name),
      });
    return {
      volumes,
      paths: states.map((state) => (state === 'empty' ? 'directory' : state)),
      emptyPaths: states.flatMap((state, index) => (state === 'empty' ? [index] : [])),
      strangers,
    };
  }

  async function remove(volume: string, liveTaskIds: string[]): Promise<{ wasThere: boolean }> {
    const api = docker();
    if (!(await findVolume(api, volume))) return { wasThere: false };
    await copies.helpers.sweep();
    const users = await usersOfVolume(api, owner, volume);
    const holder = users.find(({ isRunning, taskId }) => isRunning || !taskId || liveTaskIds.includes(taskId));
    if (holder)
      throw new Error(`the ${holder.isRunning ? 'running' : 'stopped'} container ${holder.name} uses ${volume}`);
    for (const user of users) {
      await anonymous.beforeRemove(user);
      await api.find({ method: 'DELETE', path: `/containers/${user.id}` });
    }
    await deleteVolume(api, volume);
    await copies.forgetIfGone(volume);
    return { wasThere: true };
  }

  return {
    async prepare(task, _signal, container) {
      await copies.guard(task);
      await sightings.guard(task);
      await awaitForerunners(context, task);
      return anonymous.prepare(task, container);
    },
    assigned: (tasks) => sightings.assigned(tasks),
    beforeRemove: (container) => anonymous.beforeRemove(container),
    engineFound() {
      onEngine();
      copies.helpers.sweep().catch(warn);
    },
    async leave() {
      await copies.discardAll().catch(warn);
      await copies.helpers.sweep().catch(warn);
    },
    handlers: [
      handle(TAKE_STOCK, takeStock),
      handle(LIST_ANONYMOUS, async () => (await anonymous.list()).slice(-MAX_STOCK_VOLUMES)),
      handle(REMOVE_VOLUME, ({ volume, liveTaskIds }) => remove(volume, liveTaskIds)),
      handle(CREATE_VOLUME, async ({ volume, driver, options, labels }) => {
        const body = { Name: volume, Driver: driver, DriverOpts: options, Labels: labels };
        await docker().call({ method: 'POST', path: '/volumes/create', body });
        return {};
      }),
      ...copies.handlers(),
    ].map(afterFirstContact),
  };
}
