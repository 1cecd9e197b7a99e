import { judgeOf } from '../scheduler/judge.ts';
import { offerTo } from '../scheduler/offers.ts';
import { addClaims, claimsOf } from '../state/claims.ts';
import { hasEnded, holdsRoom, isAnswering, isJob, isWanted } from '../state/queries.ts';
import type { Node, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Group, Seat } from './groups.ts';

// A unit is the slots of a group that go on one node.

/** The task that says where a slot is, or is going. One that is on its way off a node says nothing. */
function settledTask(state: State, { tasks }: Seat): Task | undefined {
  const wanted = tasks.filter(isWanted);
  const task = wanted.findLast(holdsRoom);
  const node = state.nodes.get(task?.nodeId);
  if (!node || node.availability === 'drain') return undefined;
  const isAway = node.status === 'down' || node.engineLostAtMs !== undefined;
  return isAway && task !== wanted.at(-1) ? undefined : task;
}

/** The node that the rest of a task's unit is on, if the task can join it there. The latest placement has the say. */
export function anchorOf(
  state: State,
  task: Task,
  group: Group,
  seats: Seat[],
  isAllowed: (node: Node) => boolean,
): Node | undefined {
  const isOwn = (other: Task): number => Number(other.spec.service === task.spec.service && other.slot === task.slot);
  const settled = seats
    .flatMap((seat) => settledTask(state, seat) ?? [])
    .sort((a, b) => (b.unitOrder ?? 0) - (a.unitOrder ?? 0) || isOwn(a) - isOwn(b) || a.serial - b.serial);
  const service = state.services.get(task.spec.service);
  // A job's run waits for room, rather than move what it works on.
  const isTooSmall = (node: Node): boolean =>
    service !== undefined &&
    !isJob(service) &&
    judgeOf(state, task.spec).verdict(offerTo(state, node, task), ['capacity']) === false;
  for (const nodeId of new Set(settled.map((other) => other.nodeId))) {
    const node = state.nodes.get(nodeId) as Node;
    if (isAllowed(node) && (!isAnswering(state, nodeId) || (group.eligible.has(node) && !isTooSmall(node))))
      return node;
  }
  return undefined;
}

/** Why a node can't take a whole unit, if it can't. What the unit has there already is its own to use. */
export function obstacleToUnit(state: State, group: Group, seats: Seat[], node: Node): string | undefined {
  const slots = seats.map(({ tasks }) => tasks);
  const taken = new Map(state.ledger.without(node.id, ...slots));
  const takenOn = (nodeId: string) => (nodeId === node.id ? taken : state.ledger.without(nodeId, ...slots));
  // Whether the node takes new tasks at all is the same for each, and is asked for the one that is being placed.
  const offer = { node: { ...node, availability: 'active' as const }, taken, takenOn };
  for (const { service, tasks } of seats) {
    const newest = tasks.findLast(isWanted);
    const { spec } = newest ?? service;
    const judge = judgeOf(state, spec);
    const unfit = judge.complaint(offer, ['eligibility']);
    if (unfit !== undefined && !group.eligible.has(node)) return `${service.name}: ${unfit}`;
    if (unfit !== undefined || !newest || hasEnded(newest)) continue;
    const objection = judge.objections(offer).find(({ filter }) => !['ready', 'near', 'together'].includes(filter));
    if (objection) return `${service.name}: ${objection.message}`;
    addClaims(taken, claimsOf({ spec, grants: judge.grants(offer) }), 1);
  }
  return undefined;
}

export function nextUnitOrder(seats: Seat[]): number {
  return 1 + seats.flatMap(({ tasks }) => tasks).reduce((most, { unitOrder = 0 }) => Math.max(most, unitOrder), 0);
}
