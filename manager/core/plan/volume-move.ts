// Checks a volume move against the manager's own records, and works out which volumes and services it takes along. The
// move's stored steps are in ../commands/volumes/moves.ts.

import type { MoveRequest } from '../../../shared/api/volumes.ts';
import { isAnonymous, shortVolumeName } from '../../../shared/model/storage.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { beginMove, finishMove, type Move } from '../commands/volumes/moves.ts';
import { judgeOf } from '../scheduler/judge.ts';
import { offerTo } from '../scheduler/offers.ts';
import { findNode } from '../state/find.ts';
import { baseOf, holdsRoom, isAnswering, isPerNode, isWanted } from '../state/queries.ts';
import { Random } from '../state/random.ts';
import type { Node, Spec } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { Transaction } from '../state/transaction.ts';
import { hasVolume } from '../storage/inventory.ts';
import { allLocations, chooseLocation, isLive } from '../storage/locations.ts';
import { useOriginalHint, wayBackTo } from '../storage/messages.ts';
import { dataOf, describe, isLocalOn, isUnnamed, nameOn } from '../storage/mounts.ts';
import { pinsOf, usersOf, volumesOf } from '../storage/repinning.ts';
import { simulateUntilSettled } from './simulate.ts';

/** A move that has passed the checks, and has not begun. */
export type Proposal = Omit<Move, 'id' | 'actor'>;

interface Slot {
  service: string;
  slot: string;
}

function refuse(message: string): never {
  throw new Refusal('conflict', message);
}

function namespacesOf({ container: { shares } }: Spec): (string | undefined)[] {
  return [shares?.network, shares?.pid, shares?.ipc];
}

/** The slots on a node that share a namespace with a service, in either direction. */
function sharersOf(state: State, service: string, nodeId: string): Slot[] {
  const own = state.services.get(service)?.spec;
  const shares = (spec: Spec): boolean =>
    namespacesOf(spec).includes(service) || (own !== undefined && namespacesOf(own).includes(spec.service));
  const tasks = [...state.tasksByNode.of(nodeId).values()].filter((task) => holdsRoom(task) && shares(task.spec));
  return tasks.map((task) => ({ service: task.spec.service, slot: baseOf(task) }));
}

/** The volumes that have to move with a slot. Refuses if the slot also needs data that a move can't copy. */
function volumesToMove(state: State, { service, slot }: Slot, from: Node, to: Node): string[] {
  const spec = state.services.get(service)?.spec;
  const { inventories } = state.volumes;
  const pins = [...state.pins.byNode.of(from.id).values()].filter(
    (pin) => pin.service === service && pin.slot === slot,
  );
  const mounted = spec && dataOf(state, spec, slot).filter((each) => !each.isLifted && isLocalOn(state, from.id, each));
  // Ignore pins of mounts that the service no longer has.
  const held = pins.filter((pin) => mounted?.some(({ kind, name }) => kind === pin.kind && name === pin.name) ?? true);
  const fixed = spec && held.find(({ kind }) => kind !== 'volume');
  if (fixed) {
    const wayOut = `put its data on ${to.name} yourself, and give that mount "x-berth: {sticky: false}"`;
    refuse(`${service} also writes to ${describe(fixed)} on ${from.name}, which a move does not copy; ${wayOut}`);
  }
  const unnamed = held.find(isUnnamed);
  if (unnamed)
    refuse(
      `${service} also writes to an anonymous volume at ${unnamed.target}, and moving that needs agent 0.7.0 on ${from.name}`,
    );
  const onlyRead = (spec ? volumesOf(state, spec, slot) : []).filter(
    (each) => !each.writes && !each.isLifted && !hasVolume(inventories.get(to.id), nameOn(to, each)),
  );
  const names = [...held.filter(({ kind }) => kind === 'volume'), ...onlyRead].map((each) => nameOn(from, each));
  return names.filter((name) => inventories.get(from.id)?.volumes.includes(name));
}

/** Everything that moves together: the volume, the slots that use it, their other volumes, and so on. */
function whatMovesWith(state: State, volume: string, from: Node, to: Node): { volumes: string[]; slots: Slot[] } {
  const volumes = new Set([volume]);
  const slots = new Map<string, Slot>();
  const add = ({ service, slot }: Slot): void => {
    if (slots.has(`${service}/${slot}`)) return;
    slots.set(`${service}/${slot}`, { service, slot });
    for (const name of volumesToMove(state, { service, slot }, from, to)) volumes.add(name);
    for (const sharer of sharersOf(state, service, from.id)) add(sharer);
  };
  for (const name of volumes) {
    for (const pin of pinsOf(state, name, from.id)) add(pin);
    for (const task of usersOf(state, name, from.id)) add({ service: task.spec.service, slot: baseOf(task) });
  }
  return { volumes: [...volumes].sort(), slots: [...slots.values()] };
}

/** Refuses if the volume is being moved, or the target has any volume of that name. A move never overwrites one. */
export function checkTarget(state: State, volume: string, to: Node): void {
  const { tables, setAsideByNode } = state.volumes;
  const aside = setAsideByNode.of(to.id).get(volume);
  const remove = `"berth volume rm ${volume} --node ${to.name}"`;
  if (tables.volumeMove.get(volume))
    refuse(`${volume} is being moved already; "berth volume move ${volume} --cancel" stops that`);
  if (aside?.what === 'original')
    refuse(
      `${to.name} still has the original of ${volume} from an earlier move; to move today's data there, remove that first with ${remove}; or ${useOriginalHint(volume, to.name)}`,
    );
  if (aside) refuse(`${to.name} has yet to discard the unfinished copy of ${volume} from an earlier move`);
  if (hasVolume(state.volumes.inventories.get(to.id), volume))
    refuse(
      `${to.name} has a volume named ${volume} already, which a move never overwrites; if it is not needed, ${remove}`,
    );
}

/** Makes the move as a dry run, and refuses if a service that uses the volumes could not run on the target. */
function checkFit(state: State, nowMs: number, proposal: Proposal, slots: Slot[], to: Node): void {
  const tx = new Transaction(state, nowMs, new Random('plan'), true);
  state.dryRun(() => {
    beginMove(tx, { ...proposal, id: 'plan', actor: 'plan' });
    simulateUntilSettled(tx);
    finishMove(tx, 'plan', { copiedBytes: 0, warnings: [] });
    simulateUntilSettled(tx);
    for (const { service: name, slot } of slots) {
      const service = state.services.get(name);
      if (!service) continue;
      if (isPerNode(service)) refuse(`${name} is a global service, whose task on each node has that node's own volume`);
      const judge = judgeOf(state, service.spec);
      const task = state.slotTasks(name, slot).findLast(isWanted);
      const offer = offerTo(state, to, task);
      const isUnplaced = task?.nodeId === undefined && task?.unplacedAtMs !== undefined;
      const complaint = isUnplaced
        ? judge.allObjections(offer)[0]?.message
        : judge.firstObjectionMessage(offer, ['eligibility']);
      const needsProjectFolder = (service.spec.placement.projectNodeId ?? to.id) !== to.id;
      const wayOut = needsProjectFolder
        ? "; give it the project's files as configs, which go to any node, and deploy first"
        : '';
      if (complaint && task?.nodeId !== to.id) refuse(`${name} could not run on ${to.name}: ${complaint}${wayOut}`);
    }
  });
}

/** Finds the node to move the volume from. Refuses if that is ambiguous, or the node has no live local copy. */
function sourceOf(state: State, volume: string, request: MoveRequest, to: Node): Node {
  const all = allLocations(state);
  if (isAnonymous(volume) && !all.some(({ name }) => name === volume))
    refuse(
      `${shortVolumeName(volume)} holds no task on its node: it has never been written to, or is one of several replicas'`,
    );
  const live = all.filter((location) => location.name !== volume || isLive(location));
  // Prefer a copy that is not on the target. If the target has one too, `checkTarget` then says so, which is more use
  // than asking which copy was meant.
  const elsewhere = live.filter((location) => location.name !== volume || location.nodeId !== to.id);
  const choices = request.from
    ? all
    : ([elsewhere, live].find((some) => some.some(({ name }) => name === volume)) ?? all);
  const location = chooseLocation(choices, volume, request.from, '--from');
  const back = wayBackTo(state, volume);
  const orBack = back ? `; ${back}` : '';
  if (location.nodeId === to.id && isLive(location)) refuse(`${volume} is on ${to.name} already`);
  if (location.nodeState === 'removed') refuse(`${volume} was on ${location.node}, which was removed${orBack}`);
  if (!isLive(location)) {
    const what = location.state === 'copy' ? 'an unfinished copy' : 'the original from an earlier move';
    refuse(`${location.node} has only ${what} of ${volume}${orBack}`);
  }
  if (location.state === 'missing') refuse(`${location.node} no longer has ${volume}${orBack}`);
  if (!location.local) refuse(`${volume} is not on the disks of ${location.node}, so there is nothing to move`);
  const from = findNode(state, location.nodeId);
  if (!isAnswering(state, from.id)) refuse(`${from.name} is not answering${orBack}`);
  return from;
}

/** Checks a requested move, and gives what it would move. It leaves the state as it was, so it can run as a read. */
export function proposeMove(state: State, nowMs: number, volume: string, request: MoveRequest): Proposal {
  const to = findNode(state, request.to);
  const from = sourceOf(state, volume, request, to);
  if (!isAnswering(state, to.id)) refuse(`${to.name} is not answering`);

  const { volumes, slots } = whatMovesWith(state, volume, from, to);
  for (const name of volumes) checkTarget(state, name, to);
  const services = [...new Set(slots.map(({ service }) => service))].filter((name) => state.services.get(name)).sort();
  const proposal = { volumes, services, fromNodeId: from.id, toNodeId: to.id };
  checkFit(state, nowMs, proposal, slots, to);
  return proposal;
}
