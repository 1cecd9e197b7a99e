import type { Settings } from '../../shared/model/settings.ts';
import type { Assignment } from '../../shared/model/task.ts';
import { type ContainerView, isAlive, type Neighbour } from '../docker/engine.ts';
import type { ObservedState } from './observed-state.ts';
import { subject } from './steps.ts';

const WORDS = { network: 'network', pid: 'processes', ipc: 'IPC', volumes: 'volumes' };

interface Want {
  what: keyof typeof WORDS;
  /** A service's full name, or a container's. */
  from: string;
  isService: boolean;
  readOnly?: boolean | undefined;
}

/** How it stands with the containers whose namespaces or volumes a task uses. */
export interface Loan {
  /** One of them may have changed since it was last seen. */
  isUnsettled: boolean;
  /** The name of one that has to be looked for. */
  unseen: string | undefined;
  /** Why the task can't start now. */
  lack: string | undefined;
  /** One whose namespace it needs doesn't run. */
  lacksNamespace: boolean;
  /** Its container was made for another than one of them, which no restart mends. */
  isMismatched: boolean;
  /** Changes whenever one of the namespaces is made anew. */
  runs: string;
  latestStartMs: number;
  sharesProcesses: boolean;
  /** As the engine is to get it, with their ids. */
  task: Assignment;
}

function wantsOf({ container: { shares, settings, networkMode } }: Assignment): Want[] {
  const modes = { network: networkMode, pid: settings?.pidMode, ipc: settings?.ipcMode };
  const wants: Want[] = [];
  for (const what of ['network', 'pid', 'ipc'] as const) {
    const from = shares?.[what] ?? /^container:(.+)/.exec(modes[what] ?? '')?.[1];
    if (from) wants.push({ what, from, isService: shares?.[what] !== undefined });
  }
  for (const { service, readOnly } of shares?.volumesFrom ?? [])
    wants.push({ what: 'volumes', from: service, isService: true, readOnly });
  for (const { container, readOnly } of settings?.volumesFrom ?? [])
    wants.push({ what: 'volumes', from: container, isService: false, readOnly });
  return wants;
}

function isOf(service: string, { name }: ContainerView): boolean {
  return name.startsWith(`${service}.`) && name.slice(service.length).split('.').length === 3;
}

/** Replicas pair by number where they can. Otherwise: one that is to stay, and then the one that it has now. */
function choose(want: Want, task: Assignment, borrowed: string[], scene: ObservedState): Neighbour | undefined {
  const { desired, busy } = scene;
  const hasPartner = [...(desired?.tasks.values() ?? [])].some(
    (other) => other.service === want.from && other.slot === task.slot && other.desired !== 'shutdown',
  );
  const candidates = [...scene.containers.values()].flatMap((container) => {
    if (!isOf(want.from, container)) return [];
    const { id, name, taskId, status, startedAt } = container;
    if (hasPartner && !name.startsWith(`${want.from}.${task.slot}.`)) return [];
    const owner = desired?.tasks.get(taskId);
    if (!owner && !desired?.isRestored && !desired?.keep.has(taskId)) return [];
    const doing = busy.get(subject('container', name))?.type;
    if (status === 'created' || status === 'removing' || doing === 'remove') return [];
    const stays = owner?.desired !== 'shutdown';
    const isRunning = stays && isAlive(container) && doing !== 'stop';
    // A container that has exited still has its volumes.
    if (!isRunning && want.what !== 'volumes') return [];
    const rank = [stays, borrowed.includes(id)].map((holds) => (holds ? 0 : 1)).join('');
    return [{ order: `${rank}${name}`, lender: { id, isRunning, startedAt } }];
  });
  return candidates.sort((left, right) => (left.order < right.order ? -1 : 1))[0]?.lender;
}

function mayHaveChanged({ from, isService }: Want, scene: ObservedState): boolean {
  if (!isService) return !scene.neighbours.has(from) || scene.neighbours.get(from) === 'asked';
  const isInDoubt = ({ name }: ContainerView): boolean =>
    scene.stale.has(name) || scene.busy.get(subject('container', name))?.type === 'inspect';
  return [...scene.containers.values()].some((container) => isOf(from, container) && isInDoubt(container));
}

function withLenders(task: Assignment, found: (Want & Neighbour)[]): Assignment {
  const modeOf = (wanted: Want['what']): string | undefined => {
    const lender = found.find(({ what }) => what === wanted);
    return lender && `container:${lender.id}`;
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

/** Undefined for a task that needs no other container. */
export function loanOf(task: Assignment, container: ContainerView | undefined, scene: ObservedState): Loan | undefined {
  const wants = wantsOf(task);
  if (wants.length === 0) return undefined;
  const borrowed = container?.borrowed ?? [];
  const found: (Want & Neighbour)[] = [];
  const missing: Want[] = [];
  for (const want of wants) {
    const lender = want.isService ? choose(want, task, borrowed, scene) : scene.neighbours.get(want.from);
    if (typeof lender === 'object' && (lender.isRunning || want.what === 'volumes')) found.push({ ...want, ...lender });
    else missing.push(want);
  }
  const namespaces = found.filter(({ what }) => what !== 'volumes');
  const [first] = missing;
  const who = first?.isService ? first.from : `the container ${first?.from}`;
  return {
    isUnsettled: wants.some((want) => mayHaveChanged(want, scene)),
    unseen: wants.find(({ from, isService }) => !isService && !scene.neighbours.has(from))?.from,
    lack: first && `waiting for ${who} to run on this node, to share its ${WORDS[first.what]}`,
    lacksNamespace: missing.some(({ what }) => what !== 'volumes'),
    isMismatched: container !== undefined && found.some(({ id }) => !borrowed.includes(id)),
    runs: namespaces.map(({ id, startedAt }) => `${id} ${startedAt}`).join(),
    latestStartMs: Math.max(...namespaces.map(({ startedAt = '' }) => Date.parse(startedAt))),
    sharesProcesses: wants.some(({ what }) => what === 'pid'),
    task: withLenders(task, found),
  };
}

/**
 * Whether a container was started into something that is gone. `joined` is the loan's `runs` at that start. Only an agent
 * that doesn't know it goes by the engine's clock, which can jump.
 */
export function isOutlived(loan: Loan, container: ContainerView | undefined, joined: string | undefined): boolean {
  if (loan.lacksNamespace || loan.isMismatched) return true;
  return joined === undefined ? loan.latestStartMs > Date.parse(container?.startedAt ?? '') : joined !== loan.runs;
}
