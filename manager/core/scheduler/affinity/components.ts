import { hasEnded, holdsRoom, isWanted } from '../../state/queries.ts';
import type { Node, Task } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { hadContainer, projectNodeIdOf } from '../../storage/pinning.ts';
import type { Affinity } from '../filter.ts';
import { isProxy } from './colocation.ts';
import { commonNodes, DataAffinityFinder, onlyOn } from './data-affinity.ts';
import { locatingTask, newestFirst, scoreNodes } from './group-instance.ts';
import { type MemberSlot, memberSlotsOf } from './groups.ts';
import type { ComponentDefinition } from './projects.ts';
import type { SlotSet } from './trial-placement.ts';

/** A component of a project as it is now: its slots, its node, and what its data asks for. */
export interface Component extends SlotSet {
  definition: ComponentDefinition;
  /** The component's tasks that have no node. */
  pending: Task[];
  /** The node that the component runs on. Undefined if that node is drained or lost. */
  node: Node | undefined;
  /** The node that the component runs on, or last ran on or was sent to. */
  lastNodeId: string | undefined;
  rules: Affinity[];
  /** Scores by node id. A node with a higher score is tried earlier. */
  scores: Map<string, number>;
}

function newestOf({ tasks }: MemberSlot): Task[] {
  const task = tasks.findLast(isWanted);
  return task && !hasEnded(task) ? [task] : [];
}

function projectFolderRules(state: State, { service: { name, spec } }: MemberSlot): Affinity[] {
  const projectNodeId = projectNodeIdOf(state, spec);
  if (projectNodeId === undefined) return [];
  const reason = `${name} binds the project's folder on ${state.nodes.get(projectNodeId)?.name ?? 'a node that was removed'}`;
  return [onlyOn(projectNodeId, reason)];
}

/** Undefined if the services have no task to run, as with a job between its runs. */
export function readComponent(state: State, definition: ComponentDefinition): Component | undefined {
  const memberSlots = memberSlotsOf(state, { members: definition.members, isBySlot: false }, '1');
  const newest = memberSlots.flatMap(newestOf);
  if (newest.length === 0) return undefined;
  const data = memberSlots.map((memberSlot) =>
    new DataAffinityFinder(state, memberSlot.service.spec).ofSlot(memberSlot),
  );
  const scores = scoreNodes(data.flatMap(({ mountAffinities }) => mountAffinities));
  // Prefer a node that has an address which a port is bound to, since the bind fails anywhere else.
  const addresses = new Set(
    memberSlots.flatMap(({ service }) => service.spec.container.ports ?? []).map((port) => port.hostIp),
  );
  for (const address of [undefined, '127.0.0.1', '0.0.0.0']) addresses.delete(address);
  for (const { id, address } of addresses.size > 0 ? state.nodes.values() : [])
    if (addresses.has(address)) scores.set(id, (scores.get(id) ?? 0) + 1);
  // For a proxy, prefer a node with Berth's Swarm socket. Once its data pins it elsewhere, it can't switch to that
  // socket.
  for (const { id, fingerprint } of definition.members.some(({ name }) => isProxy(state, name))
    ? state.nodes.values()
    : [])
    if (fingerprint.swarmSocket) scores.set(id, (scores.get(id) ?? 0) + 1);
  const [settled] = memberSlots.flatMap((memberSlot) => locatingTask(state, memberSlot) ?? []).sort(newestFirst);
  return {
    definition,
    memberSlots,
    group: definition.group,
    scores,
    pending: newest.filter(({ nodeId }) => nodeId === undefined),
    node: state.nodes.get(settled?.nodeId),
    lastNodeId: (
      settled ??
      memberSlots.flatMap(({ tasks }) => tasks.findLast((task) => hadContainer(task) || holdsRoom(task)) ?? [])[0]
    )?.nodeId,
    rules: [
      ...data.flatMap(({ rules }) => rules),
      ...memberSlots.flatMap((memberSlot) => projectFolderRules(state, memberSlot)),
    ],
  };
}

/** The nodes that a component's rules allow, if they list any. A volume that is being moved counts as not moved yet. */
export function boundNodesOf({ rules }: Component): string[] | undefined {
  return commonNodes(rules.filter(({ nodeIds }) => nodeIds?.size));
}

/** The first objection of the components' affinity rules to a node. */
export function objectionTo(node: Node, components: Component[]): string | undefined {
  for (const { rules } of components) {
    for (const rule of rules) {
      const objection = rule.objection(node);
      if (objection) return objection;
    }
  }
  return undefined;
}
