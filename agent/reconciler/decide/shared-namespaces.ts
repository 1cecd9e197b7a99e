// Finds the containers whose namespaces or volumes a task shares (`network_mode`, `pid`, `ipc`, `volumes_from`). Such a
// container is called a provider here.
import type { Settings } from '../../../shared/model/settings.ts';
import type { Assignment } from '../../../shared/model/task.ts';
import { type ContainerView, isAlive, type Neighbour } from '../../docker/engine.ts';
import type { ObservedState } from '../observed-state.ts';
import { subject } from '../steps.ts';

const SHARE_NAMES = { network: 'network', pid: 'processes', ipc: 'IPC', volumes: 'volumes' };

/** One thing that a task shares with a provider. */
interface Share {
  what: keyof typeof SHARE_NAMES;
  /** The full name of a service, or the name of a container. */
  from: string;
  isService: boolean;
  readOnly?: boolean | undefined;
}

/** The state of a task's providers. */
export interface SharedNamespaces {
  /** A provider may have changed since it was last inspected. */
  isUnsettled: boolean;
  /** The name of a provider that the engine has not been asked about yet. */
  unknownProvider: string | undefined;
  /** Why the task can't start now. */
  waitReason: string | undefined;
  /** The provider of a namespace isn't running. */
  lacksNamespace: boolean;
  /** The task's container was created with other providers. A restart can't fix that: it has to be created again. */
  isMismatched: boolean;
  /** Changes whenever a provider of a namespace is restarted or replaced. */
  generation: string;
  latestStartMs: number;
  sharesProcesses: boolean;
  /** The task as the engine must receive it, with the providers' container ids filled in. */
  task: Assignment;
}

function sharesOf({ container: { shares: declared, settings, networkMode } }: Assignment): Share[] {
  const modes = { network: networkMode, pid: settings?.pidMode, ipc: settings?.ipcMode };
  const shares: Share[] = [];
  for (const what of ['network', 'pid', 'ipc'] as const) {
    const from = declared?.[what] ?? /^container:(.+)/.exec(modes[what] ?? '')?.[1];
    if (from) shares.push({ what, from, isService: declared?.[what] !== undefined });
  }
  for (const { service, readOnly } of declared?.volumesFrom ?? [])
    shares.push({ what: 'volumes', from: service, isService: true, readOnly });
  for (const { container, readOnly } of settings?.volumesFrom ?? [])
    shares.push({ what: 'volumes', from: container, isService: false, readOnly });
  return shares;
}

function isOf(service: string, { name }: ContainerView): boolean {
  return name.startsWith(`${service}.`) && name.slice(service.length).split('.').length === 3;
}

/**
 * Picks the replica of a service to share with. The replica with the task's own slot number is used if there is one.
 * Otherwise a replica that isn't shutting down is preferred, and then the one that the task already uses.
 */
function chooseReplica(
  share: Share,
  task: Assignment,
  borrowed: string[],
  observed: ObservedState,
): Neighbour | undefined {
  const { desired, busy } = observed;
  const hasSameSlot = [...(desired?.tasks.values() ?? [])].some(
    (other) => other.service === share.from && other.slot === task.slot && other.desired !== 'shutdown',
  );
  const candidates = [...observed.containers.values()].flatMap((container) => {
    if (!isOf(share.from, container)) return [];
    const { id, name, taskId, status, startedAt } = container;
    if (hasSameSlot && !name.startsWith(`${share.from}.${task.slot}.`)) return [];
    const owner = desired?.tasks.get(taskId);
    if (!owner && !desired?.isRestored && !desired?.keep.has(taskId)) return [];
    const doing = busy.get(subject('container', name))?.type;
    if (status === 'created' || status === 'removing' || doing === 'remove') return [];
    const stays = owner?.desired !== 'shutdown';
    const isRunning = stays && isAlive(container) && doing !== 'stop';
    // A container that has exited still has its volumes.
    if (!isRunning && share.what !== 'volumes') return [];
    const rank = (stays ? 0 : 2) + (borrowed.includes(id) ? 0 : 1);
    return [{ rank, name, provider: { id, isRunning, startedAt } }];
  });
  return candidates.sort((a, b) => a.rank - b.rank || (a.name < b.name ? -1 : 1))[0]?.provider;
}

function mayHaveChanged({ from, isService }: Share, observed: ObservedState): boolean {
  if (!isService) return !observed.sharedContainers.has(from) || observed.sharedContainers.get(from) === 'asked';
  const needsInspecting = ({ name }: ContainerView): boolean =>
    observed.stale.has(name) || observed.busy.get(subject('container', name))?.type === 'inspect';
  return [...observed.containers.values()].some((container) => isOf(from, container) && needsInspecting(container));
}

function withProviders(task: Assignment, found: (Share & Neighbour)[]): Assignment {
  const modeOf = (wanted: Share['what']): string | undefined => {
    const provider = found.find(({ what }) => what === wanted);
    return provider && `container:${provider.id}`;
  };
  const { networkMode, settings: own } = task.container;
  const settings: Settings = {
    ...own,
    pidMode: modeOf('pid') ?? own?.pidMode,
    ipcMode: modeOf('ipc') ?? own?.ipcMode,
    volumesFrom: found
      .filter(({ what }) => what === 'volumes')
      .map(({ id, readOnly }) => ({ container: id, readOnly })),
  };
  return { ...task, container: { ...task.container, networkMode: modeOf('network') ?? networkMode, settings } };
}

/** Returns undefined if the task shares nothing with another container. */
export function sharedNamespacesOf(
  task: Assignment,
  container: ContainerView | undefined,
  observed: ObservedState,
): SharedNamespaces | undefined {
  const shares = sharesOf(task);
  if (shares.length === 0) return undefined;
  const borrowed = container?.borrowed ?? [];
  const found: (Share & Neighbour)[] = [];
  const missing: Share[] = [];
  for (const share of shares) {
    const provider = share.isService
      ? chooseReplica(share, task, borrowed, observed)
      : observed.sharedContainers.get(share.from);
    if (typeof provider === 'object' && (provider.isRunning || share.what === 'volumes'))
      found.push({ ...share, ...provider });
    else missing.push(share);
  }
  const namespaces = found.filter(({ what }) => what !== 'volumes');
  const [first] = missing;
  const who = first?.isService ? first.from : `the container ${first?.from}`;
  return {
    isUnsettled: shares.some((share) => mayHaveChanged(share, observed)),
    unknownProvider: shares.find(({ from, isService }) => !isService && !observed.sharedContainers.has(from))?.from,
    waitReason: first && `waiting for ${who} to run on this node, to share its ${SHARE_NAMES[first.what]}`,
    lacksNamespace: missing.some(({ what }) => what !== 'volumes'),
    isMismatched: container !== undefined && found.some(({ id }) => !borrowed.includes(id)),
    generation: namespaces.map(({ id, startedAt }) => `${id} ${startedAt}`).join(),
    latestStartMs: Math.max(...namespaces.map(({ startedAt = '' }) => Date.parse(startedAt))),
    sharesProcesses: shares.some(({ what }) => what === 'pid'),
    task: withProviders(task, found),
  };
}

/**
 * Whether a container was started in a namespace that no longer exists. `startedIn` is the `generation` at that start.
 * A restarted agent doesn't know it, and falls back on the engine's start times, although that clock can jump.
 */
export function hasLostNamespace(
  shared: SharedNamespaces,
  container: ContainerView | undefined,
  startedIn: string | undefined,
): boolean {
  if (shared.lacksNamespace || shared.isMismatched) return true;
  return startedIn === undefined
    ? shared.latestStartMs > Date.parse(container?.startedAt ?? '')
    : startedIn !== shared.generation;
}
