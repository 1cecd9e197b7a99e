import { addClaim, claimsOf } from '../../state/claims.ts';
import { baseOf, isPerNode, jobSlot } from '../../state/queries.ts';
import type { Node, Service, Spec, Task } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { type Sharing, sharingsOf } from '../../storage/sharing.ts';
import { judgeOf } from '../judge.ts';

/** More replicas than this of one service are not put on one node for the sake of another. */
const MAX_GATHERED_REPLICAS = 50;

/** Services that are placed together. Their records are as they were when it was worked out: only the specs hold. */
export interface Group {
  members: Service[];
  names: Set<string>;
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
  return judgeOf(state, spec).eligibility().of(state.nodeIndex.numberOf(node.id)) !== false;
}

/** A group while it is put together. */
interface Draft extends Group {
  /** What its members claim on their node. */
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

/** Adds the services' claims to `taken`, unless something keeps them apart on any node: a port, a cap on replicas, a rule. */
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
  const rivalryOf = ({ name, spec, replicas }: Service): string | undefined => {
    const count = isBySlot ? 1 : replicas;
    if (count > MAX_GATHERED_REPLICAS) return `${name} has ${replicas} replicas`;
    claim(spec, count - 1);
    const judge = judgeOf(state, spec);
    const filter =
      judge.objector(offer, ['rivalry']) ?? (judge.satisfies(offer, 'away-from') ? undefined : 'away-from');
    claim(spec, 1);
    added.push([spec, count]);
    return filter && `the ${filter.replaceAll('-', ' ')} rule keeps ${name}${count > 1 ? "'s replicas" : ''} apart`;
  };
  for (const service of services) {
    const rivalry = rivalryOf(service);
    if (!rivalry) continue;
    for (const [spec, count] of added) claim(spec, -count);
    return rivalry;
  }
  return undefined;
}

/** Takes the smaller group into the larger, or says why they can't be one. */
function absorb(state: State, large: Draft, small: Draft): string | undefined {
  const isBySlot = large.isBySlot && small.isBySlot && large.members[0]?.replicas === small.members[0]?.replicas;
  const eligible = new Set([...large.eligible].filter((node) => small.eligible.has(node)));
  const [node] = eligible;
  if (!node && state.nodes.size > 0) return 'no node meets the constraints of all of them';
  const isRecounted = isBySlot !== large.isBySlot;
  const taken = isRecounted ? new Map<string, number>() : large.taken;
  const joining = isRecounted ? [...large.members, ...small.members] : small.members;
  const rivalry = node && claimTogether(state, joining, isBySlot, { node, taken });
  if (rivalry) return rivalry;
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

const remembered = new WeakMap<object, Grouping & { version: number }>();

export function groupsOf(state: State, stack: string): Grouping {
  const now = state.servicesByStack.of(stack);
  const version = state.nodeIndex.version + state.volumes.inventoryVersion + state.servicesVersion;
  let known = remembered.get(now);
  if (known?.version !== version) {
    const services = [...now.values()].sort((a, b) => (a.name < b.name ? -1 : 1));
    known = { ...groupingOf(state, services), version };
    remembered.set(now, known);
  }
  return known;
}

export function groupOf(state: State, { stack, service }: Pick<Spec, 'stack' | 'service'>): Group | undefined {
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
export function seatsOf(
  state: State,
  { members, isBySlot }: Pick<Group, 'members' | 'isBySlot'>,
  number: string,
): Seat[] {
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

/** Tells a group's units apart. */
export function unitNumberOf({ members, isBySlot }: Group, task: Task): string {
  return isBySlot && (members[0]?.replicas ?? 1) > 1 ? baseOf(task) : '1';
}
