import { judgeOf } from '../scheduler/judge.ts';
import { addClaim, claimsOf } from '../state/claims.ts';
import { isPerNode, jobSlot } from '../state/queries.ts';
import type { Node, Service, Spec, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { type Sharing, sharingsOf } from './sharing.ts';

/** More replicas than this of one service are not put on one node for the sake of another. */
const MAX_GATHERED_REPLICAS = 50;

/** Services that are placed together. Their records are as they were when it was worked out: only the specs hold. */
export interface Group {
  members: Service[];
  sharings: Sharing[];
  /** They have the same number of replicas, and those of one number go together. Otherwise all of them do. */
  isBySlot: boolean;
  /** The nodes that all of them may run on. A member that may run nowhere has no say. */
  eligible: Set<Node>;
}

/** Services that share something, and can't be on one node. */
export interface Split {
  sharing: Sharing;
  because: string;
}

interface Grouping {
  byService: Map<string, Group>;
  splits: Split[];
}

export function isEligible(state: State, spec: Spec, node: Node): boolean {
  return judgeOf(state, spec).eligibility().of(state.roster.numberOf(node.id)) !== false;
}

function alone(state: State, service: Service): Group {
  const nodes = [...state.nodes.values()];
  const eligible = nodes.filter((node) => isEligible(state, service.spec, node));
  return {
    members: [service],
    sharings: [],
    isBySlot: true,
    eligible: new Set(eligible.length > 0 ? eligible : nodes),
  };
}

/** What keeps them apart on any node, however large: a port, a cap on replicas, a rule that says so. */
function rivalryAmong(state: State, { members, isBySlot }: Group, node: Node): string | undefined {
  const taken = new Map<string, number>();
  for (const { name, spec, replicas } of members) {
    const count = isBySlot ? 1 : replicas;
    if (count > MAX_GATHERED_REPLICAS) return `${name} has ${replicas} replicas`;
    const claim = (times: number): void => {
      for (const [key, amount] of claimsOf({ spec })) addClaim(taken, key, amount * times);
    };
    claim(count - 1);
    const offer = { node, taken, takenOn: (nodeId: string) => (nodeId === node.id ? taken : new Map()) };
    const judge = judgeOf(state, spec);
    const filter =
      judge.objector(offer, ['rivalry']) ?? (judge.satisfies(offer, 'away-from') ? undefined : 'away-from');
    if (filter) return `the ${filter.replaceAll('-', ' ')} rule keeps ${name}${count > 1 ? "'s replicas" : ''} apart`;
    claim(1);
  }
  return undefined;
}

/** The two as one, or why they can't be. */
function merged(state: State, a: Group, b: Group): Group | string {
  const members = [...a.members, ...b.members];
  const group = {
    members,
    sharings: [...a.sharings, ...b.sharings],
    isBySlot: members.every(({ replicas }) => replicas === members[0]?.replicas),
    eligible: new Set([...a.eligible].filter((node) => b.eligible.has(node))),
  };
  const [node] = group.eligible;
  if (node) return rivalryAmong(state, group, node) ?? group;
  return state.nodes.size === 0 ? group : 'no node meets the constraints of all of them';
}

function groupingOf(state: State, services: Service[]): Grouping {
  const groups = new Map<string, Group>();
  const splits: Split[] = [];
  const groupWith = (service: Service): Group => groups.get(service.name) ?? alone(state, service);
  const running = services.filter((service) => isPerNode(service) || service.replicas > 0);
  for (const sharing of sharingsOf(state, running)) {
    const [first, ...rest] = sharing.services.filter((service) => !isPerNode(service));
    if (!first) continue;
    const everywhere = sharing.services.find(isPerNode);
    if (everywhere && sharing.kind === 'data')
      splits.push({ sharing, because: `${everywhere.name} runs on every node` });
    for (const service of rest) {
      const [a, b] = [groupWith(first), groupWith(service)];
      const group = a === b ? a : merged(state, a, b);
      if (typeof group === 'string') {
        splits.push({ sharing, because: group });
        continue;
      }
      if (!group.sharings.includes(sharing)) group.sharings.push(sharing);
      for (const { name } of group.members) groups.set(name, group);
    }
  }
  return { byService: groups, splits };
}

const remembered = new WeakMap<object, Grouping & { version: number }>();

export function groupsOf(state: State, stack: string): Grouping {
  const now = state.servicesByStack.of(stack);
  const version = state.roster.version + state.volumes.stockVersion + state.servicesVersion;
  let known = remembered.get(now);
  if (known?.version !== version) {
    const services = [...now.values()].sort((a, b) => (a.name < b.name ? -1 : 1));
    known = { ...groupingOf(state, services), version };
    remembered.set(now, known);
  }
  return known;
}

export function groupOf(state: State, { stack, service }: Spec): Group | undefined {
  return groupsOf(state, stack).byService.get(service);
}

/** A slot of a group's member. */
export interface Seat {
  service: Service;
  /** Without a job's run. */
  base: string;
  slot: string;
  tasks: readonly Task[];
}

/** The slots that go on one node with a replica number of any member, that one's included. */
export function seatsOf(state: State, { members, isBySlot }: Group, number: string): Seat[] {
  return members.flatMap(({ name }) => {
    const service = state.services.get(name) as Service;
    const count = service.replicas + service.skippedSlots.length;
    const numbers =
      isBySlot && service.replicas > 1 ? [Number(number)] : Array.from({ length: count }, (_, at) => at + 1);
    return numbers
      .filter((each) => each <= count && !service.skippedSlots.includes(each))
      .map((each) => {
        const slot = service.job ? jobSlot(String(each), service.job.run) : String(each);
        return { service, base: String(each), slot, tasks: state.slotTasks(name, slot) };
      });
  });
}
