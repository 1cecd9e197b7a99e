import { addClaim, claimsOf } from '../../state/claims.ts';
import { baseOf, isPerNode, jobSlot } from '../../state/queries.ts';
import type { Node, Service, Spec, Task } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { type Sharing, sharingsOf } from '../../storage/sharing.ts';
import { judgeOf } from '../judge.ts';

// Works out which services of a stack must be placed together. storage/sharing.ts lists what they share.

/** A service with more replicas than this is not gathered on one node for the sake of its group. */
const MAX_GATHERED_REPLICAS = 50;

/**
 * Services that must be on one node, because they share something there. The records in `members` are cached, so rely
 * only on their names and specs.
 */
export interface Group {
  members: Service[];
  names: Set<string>;
  sharings: Sharing[];
  /** True if all members have the same replica count: replicas then pair up by number. If false, all go on one node. */
  isBySlot: boolean;
  /** The nodes on which every member may run. A member that is eligible nowhere is ignored. */
  eligible: Set<Node>;
}

/** Services that share something but can't be on one node, with the reason. */
export interface Split {
  sharing: Sharing;
  because: string;
}

interface Grouping {
  byService: Map<string, Group>;
  splits: Split[];
}

/** Whether no eligibility check refuses the node. A verdict of `unknown` passes. */
export function isEligible(state: State, spec: Spec, node: Node): boolean {
  return judgeOf(state, spec).eligibility().of(state.nodeIndex.numberOf(node.id)) !== false;
}

/** A group that is still being built. */
interface Draft extends Group {
  /** The sum of the members' claims. */
  taken: Map<string, number>;
}

function alone(state: State, service: Service): Draft {
  const nodes = [...state.nodes.values()];
  const eligible = nodes.filter((node) => isEligible(state, service.spec, node));
  return {
    members: [service],
    names: new Set([service.name]),
    sharings: [],
    isBySlot: true,
    eligible: new Set(eligible.length > 0 ? eligible : nodes),
    taken: new Map(claimsOf(service)),
  };
}

/**
 * Adds the services' claims to `taken`. If a host port, a replica limit or a placement rule keeps the services apart on
 * every node, it leaves `taken` as it was and returns the reason.
 */
function claimTogether(
  state: State,
  services: Service[],
  isBySlot: boolean,
  { node, taken }: { node: Node; taken: Map<string, number> },
): string | undefined {
  const added: [Spec, number][] = [];
  const claim = (spec: Spec, times: number): void => {
    for (const [key, amount] of claimsOf({ spec })) addClaim(taken, key, amount * times);
  };
  const offer = { node, taken, takenOn: (nodeId: string) => (nodeId === node.id ? taken : new Map()) };
  const conflictOf = ({ name, spec, replicas }: Service): string | undefined => {
    const count = isBySlot ? 1 : replicas;
    if (count > MAX_GATHERED_REPLICAS) return `${name} has ${replicas} replicas`;
    claim(spec, count - 1);
    const judge = judgeOf(state, spec);
    const filter =
      judge.firstObjectingFilter(offer, ['conflict']) ??
      (judge.filterAllows(offer, 'away-from') ? undefined : 'away-from');
    claim(spec, 1);
    added.push([spec, count]);
    return filter && `the ${filter.replaceAll('-', ' ')} rule keeps ${name}${count > 1 ? "'s replicas" : ''} apart`;
  };
  for (const service of services) {
    const conflict = conflictOf(service);
    if (!conflict) continue;
    for (const [spec, count] of added) claim(spec, -count);
    return conflict;
  }
  return undefined;
}

/** Merges the smaller group into the larger, or returns the reason why they can't be on one node. */
function absorb(state: State, large: Draft, small: Draft): string | undefined {
  const isBySlot = large.isBySlot && small.isBySlot && large.members[0]?.replicas === small.members[0]?.replicas;
  const eligible = new Set([...large.eligible].filter((node) => small.eligible.has(node)));
  const [node] = eligible;
  if (!node && state.nodes.size > 0) return 'no node meets the constraints of all of them';
  const isRecounted = isBySlot !== large.isBySlot;
  const taken = isRecounted ? new Map<string, number>() : large.taken;
  const joining = isRecounted ? [...large.members, ...small.members] : small.members;
  const conflict = node && claimTogether(state, joining, isBySlot, { node, taken });
  if (conflict) return conflict;
  Object.assign(large, { isBySlot, eligible, taken });
  large.members.push(...small.members);
  large.sharings.push(...small.sharings);
  for (const name of small.names) large.names.add(name);
  return undefined;
}

function groupingOf(state: State, services: Service[]): Grouping {
  const groups = new Map<string, Draft>();
  const splits = new Map<Sharing, Split>();
  const groupWith = (service: Service): Draft => groups.get(service.name) ?? alone(state, service);
  const running = services.filter((service) => isPerNode(service) || service.replicas > 0);
  for (const sharing of sharingsOf(state, running)) {
    const [first, ...rest] = sharing.services.filter((service) => !isPerNode(service));
    if (!first) continue;
    const everywhere = sharing.services.find(isPerNode);
    if (everywhere && sharing.kind === 'data')
      splits.set(sharing, { sharing, because: `${everywhere.name} runs on every node` });
    for (const service of rest) {
      const [a, b] = [groupWith(first), groupWith(service)];
      const [large, small] = a.members.length >= b.members.length ? [a, b] : [b, a];
      const because = a === b ? undefined : absorb(state, large, small);
      if (because) {
        if (!splits.has(sharing)) splits.set(sharing, { sharing, because });
        continue;
      }
      if (large.sharings.at(-1) !== sharing) large.sharings.push(sharing);
      for (const { name } of [first, service, ...(a === b ? [] : small.members)]) groups.set(name, large);
    }
  }
  return { byService: groups, splits: [...splits.values()] };
}

const cache = new WeakMap<object, Grouping & { version: number }>();

/** A stack's groups and splits, cached until a service, a node or an inventory changes. */
export function groupsOf(state: State, stack: string): Grouping {
  const now = state.servicesByStack.of(stack);
  const version = state.nodeIndex.version + state.volumes.inventoryVersion + state.servicesVersion;
  let known = cache.get(now);
  if (known?.version !== version) {
    const services = [...now.values()].sort((a, b) => (a.name < b.name ? -1 : 1));
    known = { ...groupingOf(state, services), version };
    cache.set(now, known);
  }
  return known;
}

export function groupOf(state: State, { stack, service }: Pick<Spec, 'stack' | 'service'>): Group | undefined {
  return groupsOf(state, stack).byService.get(service);
}

/** One slot of a service in a group or project, with the slot's tasks. */
export interface MemberSlot {
  service: Service;
  /** The replica number: `slot` without the run number that a job's slots have. */
  base: string;
  slot: string;
  tasks: readonly Task[];
}

/** The slots of the group instance that has the given replica number. */
export function memberSlotsOf(
  state: State,
  { members, isBySlot }: Pick<Group, 'members' | 'isBySlot'>,
  number: string,
): MemberSlot[] {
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

/** The number of the group instance that a task belongs to. */
export function instanceNumberOf({ members, isBySlot }: Group, task: Task): string {
  return isBySlot && (members[0]?.replicas ?? 1) > 1 ? baseOf(task) : '1';
}
