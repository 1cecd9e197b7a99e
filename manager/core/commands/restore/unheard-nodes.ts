// A restore can be confirmed while some nodes have not been heard. Since the backup, a slot may have written to an
// anonymous volume on one of those, and only that node knows.

import { isEligible } from '../../scheduler/affinity/groups.ts';
import { nodeNameOf } from '../../state/find.ts';
import { type Pin, pinKey } from '../../state/pins.ts';
import { isJob, isWanted } from '../../state/queries.ts';
import type { Node, Service, Task } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import type { Transaction } from '../../state/transaction.ts';
import { ANY_TARGET, isAnyVolume, isSoleReplica, stickyOf, unnamedVolume } from '../../storage/mounts.ts';
import { hadContainer, pinsHolding, pinTask } from '../../storage/pinning.ts';
import { pinAnonymousVolume } from '../volumes/takeover.ts';
import { type Difference, taskIdIn } from './history.ts';

/**
 * Forgets that the anonymous volumes on a node that has not been heard were unwritten, since that was only so when the
 * backup was taken. They then pin their slots, until the node's agent reports them unwritten again.
 */
export function doubtUnwritten({ state }: Transaction, nodeId: string): void {
  for (const task of [...state.tasksByNode.of(nodeId).values()].filter(isWanted)) {
    const { volumes = [], ...status } = task.status;
    if (volumes.length === 0 || volumes.some(({ isWritten }) => isWritten)) continue;
    const anonymous = volumes.map(({ target }) => target);
    pinTask(state, state.tasks.put({ ...task, status: { ...status, anonymous } }));
  }
}

/** Only a container shows whether the image has a `VOLUME`. */
function mayHaveAnonymousVolume(state: State, { name, spec }: Service, slot: string): boolean {
  const last = state.slotTasks(name, slot).findLast(hadContainer);
  const targets = last?.spec === spec ? (last.status.anonymous ?? []) : [ANY_TARGET];
  return targets.some((target) => stickyOf(spec.placement, target) !== false);
}

/**
 * Whether the task's slot was free to go to another node after the backup, and write to an anonymous volume there. An
 * exited container doesn't rule that out: a node that lost its power never heard of the replacement.
 */
export function mayHaveLeft(state: State, { spec, slot, oneOff }: Task): boolean {
  const service = state.services.get(spec.service);
  if (!service || oneOff || !isSoleReplica(service) || isJob(service)) return false;
  return mayHaveAnonymousVolume(state, service, slot) && pinsHolding(state, service.spec, slot).length === 0;
}

/** Pins the slot to the first of these nodes that it could have gone to, unless other data already holds it. */
function awaitOneOf(state: State, service: Service, slot: string, nodeIds: string[]): void {
  const { spec, lineage } = service;
  const name = unnamedVolume(service.name, ANY_TARGET);
  const couldHaveIt = (node: Node): boolean =>
    node.availability !== 'drain' &&
    isEligible(state, spec, node) &&
    !state.pins.unpinnedAt(node.id, { kind: 'volume', name });
  const node = nodeIds.flatMap((id) => state.nodes.get(id) ?? []).find(couldHaveIt);
  if (!node || pinsHolding(state, spec, slot).length > 0) return;
  pinAnonymousVolume(state, node, { service: service.name, slot, name, target: ANY_TARGET, lineage, isPresumed: true });
}

function awaitingPins(state: State): Pin[] {
  return [...state.pins.tables.pin.values()].filter(isAnyVolume);
}

/**
 * Makes each single replica that no heard node runs wait for the unheard nodes, one after another, if it may have an
 * anonymous volume. `heard` is by node id.
 */
export function awaitUnheardNodes(
  { state }: Transaction,
  heard: ReadonlyMap<string, Difference>,
  unheard: string[],
): void {
  const differences = [...heard.values()];
  const goneIds = new Set(differences.flatMap(({ gone }) => gone.map(taskIdIn)));
  const running = differences.flatMap(({ newer, exited }) => newer.filter((name) => !exited?.includes(taskIdIn(name))));
  const newerSlots = new Set(running.map((name) => name.replace(/\.[^.]*$/, '')));
  for (const task of [...state.tasks.values()].filter(isWanted)) {
    const { id, spec, slot, nodeId = '' } = task;
    const service = state.services.get(spec.service);
    const runsOnHeardNode = (heard.has(nodeId) && !goneIds.has(id)) || newerSlots.has(`${spec.service}.${slot}`);
    if (service && !runsOnHeardNode && mayHaveLeft(state, task))
      awaitOneOf(state, service, slot, unheard.includes(nodeId) ? [nodeId, ...unheard] : unheard);
  }
}

/** Ends the wait of each slot whose data has been found. */
export function stopAwaitingFound({ state }: Transaction): void {
  for (const pin of awaitingPins(state)) {
    const spec = state.services.get(pin.service)?.spec;
    if (spec && pinsHolding(state, spec, pin.slot).length > 1) state.pins.tables.pin.delete(pinKey(pin));
  }
}

/**
 * A node has returned, and nothing on it is newer than the store. The slots that waited for it go on to the nodes that
 * are still `unheard`, except those that it has a task of, whose next report decides.
 */
export function stopAwaiting({ state }: Transaction, nodeId: string, taskIds: string[], unheard: string[]): void {
  for (const pin of awaitingPins(state).filter((each) => each.nodeId === nodeId)) {
    if (state.slotTasks(pin.service, pin.slot).some(({ id }) => taskIds.includes(id))) continue;
    state.pins.tables.pin.delete(pinKey(pin));
    const service = state.services.get(pin.service);
    if (service) awaitOneOf(state, service, pin.slot, unheard);
  }
}

/** The services that are pinned to one of these nodes. */
export function waitingFor(state: State, unheard: string[]): { service: string; node: string }[] {
  return unheard.flatMap((nodeId) => {
    const pins = [...state.pins.byNode.of(nodeId).values()].filter((pin) => {
      const spec = state.services.get(pin.service)?.spec;
      return spec && pinsHolding(state, spec, pin.slot).includes(pin);
    });
    const services = [...new Set(pins.map(({ service }) => service))].sort();
    return services.map((service) => ({ service, node: nodeNameOf(state, nodeId) }));
  });
}
