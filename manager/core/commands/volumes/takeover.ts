// A new service takes over the anonymous volumes of the Compose project, Swarm stack or earlier cluster that it
// replaces.

import { parseConstraint } from '../../../../shared/constraints/index.ts';
import type { StackSpec } from '../../../../shared/model/spec.ts';
import { shortVolumeName } from '../../../../shared/model/storage.ts';
import { sharedDataMount, writerOf } from '../../../../shared/model/writers.ts';
import type { ForeignWriter, LeftVolume } from '../../../../shared/protocol/volumes.ts';
import type { Pin } from '../../state/pins.ts';
import { isPerNode } from '../../state/queries.ts';
import type { Node } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import type { Transaction } from '../../state/transaction.ts';
import { namedVolumesOf, updateInventory } from '../../storage/inventory.ts';
import { unjoinedDestinationOf, useOriginalHint } from '../../storage/messages.ts';
import { originOn } from '../../storage/pinning.ts';

/** Something that an agent reported, with its node. */
export type OnNode<Thing> = Thing & { node: Node };

/**
 * The full names of the stack's services that are not deployed yet and will have one replica. Only those take volumes
 * over.
 */
export function newSoleServices(state: State, { name: stack, services }: StackSpec): string[] {
  return services
    .filter((service) => !isPerNode(service) && (service.replicas ?? 1) <= 1)
    .map(({ name }) => `${stack}_${name}`)
    .filter((name) => !state.services.get(name));
}

function hasPinAt(state: State, service: string, target: string): boolean {
  return [...state.pins.byService.of(service).values()].some((pin) => pin.target === target);
}

/**
 * For each service and mount target that has no pin yet, the volumes that nodes have for it. Those on nodes that meet
 * its constraints come first, and then the newest.
 */
function candidateVolumes(state: State, stack: StackSpec, left: OnNode<LeftVolume>[]): OnNode<LeftVolume>[][] {
  const services = new Set(newSoleServices(state, stack));
  const candidates = new Map<string, OnNode<LeftVolume>[]>();
  const fits = ({ service, node }: OnNode<LeftVolume>): number => {
    const { constraints = [] } =
      stack.services.find(({ name }) => `${stack.name}_${name}` === service)?.task.placement ?? {};
    return Number(constraints.every((text) => parseConstraint(text).holds(node)));
  };
  for (const each of left.toSorted((a, b) => fits(b) - fits(a) || b.sinceMs - a.sinceMs)) {
    const { service, target, volume, node } = each;
    const isPinned = hasPinAt(state, service, target);
    const isGivenUp =
      state.volumes.setAsideByNode.of(node.id).has(volume) ||
      state.pins.unpinnedAt(node.id, { kind: 'volume', name: volume });
    if (!services.has(service) || isPinned || isGivenUp || !state.nodes.get(node.id)) continue;
    candidates.set(`${service} ${target}`, [...(candidates.get(`${service} ${target}`) ?? []), each]);
  }
  return [...candidates.values()];
}

/** Risk: a new service's anonymous volume is found only as an old copy, whose data went to a host that has not joined. */
function movedToUnjoinedHost(
  state: State,
  stack: StackSpec,
  left: OnNode<LeftVolume>[],
  candidates: OnNode<LeftVolume>[][],
): string[] {
  const services = new Set(newSoleServices(state, stack));
  const found = new Set(candidates.flat().map(({ volume }) => volume));
  return left.flatMap(({ service, target, volume, node }) => {
    const aside = state.volumes.setAsideByNode.of(node.id).get(volume);
    const host = aside && unjoinedDestinationOf(state, aside);
    const isPinned = hasPinAt(state, service, target);
    if (!host || !services.has(service) || found.has(volume) || isPinned) return [];
    return `${service} would lack its anonymous volume at ${target}, which was moved to ${host}, and ${host} is not in the cluster; join that host first, or ${useOriginalHint(state, aside)}`;
  });
}

export function takeoverRisks(state: State, stack: StackSpec, left: OnNode<LeftVolume>[]): string[] {
  const candidates = candidateVolumes(state, stack, left);
  return [...rivalVolumes(candidates), ...movedToUnjoinedHost(state, stack, left, candidates)];
}

/** Risk: two nodes have an anonymous volume for one service, which could start on the wrong one. */
function rivalVolumes(candidates: OnNode<LeftVolume>[][]): string[] {
  const where = ({ volume, node }: OnNode<LeftVolume>): string => `${shortVolumeName(volume)} on ${node.name}`;
  return candidates.flatMap(([first, other]) => {
    if (!first || !other) return [];
    const isLater = first.sinceMs >= other.sinceMs;
    const which = `the ${isLater ? 'later' : 'earlier'} one, on ${first.node.name}`;
    return `${first.service} has left two anonymous volumes at ${first.target}, ${where(first)} and ${where(other)}, and would start on ${which}${isLater ? `; a constraint for ${other.node.name} takes the other` : ''}`;
  });
}

/**
 * Risk: Compose ran this file under another project name, with `-p` or from another folder, so its volumes have other
 * names.
 */
export function otherComposeName(state: State, stack: StackSpec, projects: OnNode<{ name: string }>[]): string[] {
  const isNew = stack.source?.isNamedByFolder && !state.files.tables.source.get(stack.name);
  const others = projects.filter(({ name }) => state.servicesByStack.of(name).size === 0);
  const volumes = stack.services.flatMap(({ task }) => namedVolumesOf(task));
  const keepsVolumes = volumes.length > 0 && !volumes.some((name) => name.startsWith(`${stack.name}_`));
  if (!isNew || keepsVolumes || others.length === 0 || projects.some(({ name }) => name === stack.name)) return [];
  const which = others.map(({ name, node }) => `${name} on ${node.name}`).join(', and as ');
  const name = others.length === 1 ? others[0]?.name : 'NAME';
  return [
    `Compose ran these services as the project ${which}. As ${stack.name} they would start without those volumes: "berth deploy ${name}" keeps them if this is that project, and "berth deploy ${stack.name}" says that it is another`,
  ];
}

/** Pins a slot to an anonymous volume that was found on a node, and that no task known to the store has written. */
export function pinAnonymousVolume(
  state: State,
  node: Node,
  pin: Pick<Pin, 'service' | 'slot' | 'name' | 'target' | 'lineage' | 'isPresumed'>,
): void {
  const origin = originOn(state, node.id, { kind: 'volume', name: pin.name });
  state.pins.tables.pin.put({
    ...pin,
    kind: 'volume',
    nodeId: node.id,
    nodeName: node.name,
    origin,
    isAnonymous: true,
  });
}

/**
 * Pins the stack's new services to the volumes that were left for them. Call this before the deploy that creates the
 * services.
 */
export function takeOverVolumes(tx: Transaction, stack: StackSpec, left: OnNode<LeftVolume>[]): void {
  for (const [latest] of candidateVolumes(tx.state, stack, left)) {
    if (!latest) continue;
    const { service, target, volume: name, isWritten, node } = latest;
    pinAnonymousVolume(tx.state, node, { service, slot: '1', name, target, isPresumed: !isWritten || undefined });
    updateInventory(tx, node.id, name, { name, driver: 'local', isLocal: true });
  }
}

/** Warns of each service that will wait for a foreign container to stop, because that writes to the same data. */
export function takeoverWarnings(
  stack: StackSpec,
  writers: OnNode<ForeignWriter>[],
  left: OnNode<LeftVolume>[],
): string[] {
  return stack.services.flatMap(({ name, task: { container, placement } }) => {
    const service = `${stack.name}_${name}`;
    const own = writerOf(stack.name, service, container, placement.multiWriter);
    const warning = (writer: string, node: Node, source: string): string =>
      `${service} won't start beside the container ${writer} on ${node.name}, which writes to ${source}; stop that first`;
    const ofNamed = writers.flatMap((other) => {
      const source = sharedDataMount(own, other)?.source;
      return source ? warning(other.container, other.node, source) : [];
    });
    const isReplaced = ({ target }: LeftVolume): boolean => own.mounts.some((mount) => mount.target === target);
    const anonymous = left.find((each) => each.service === service && each.foreignWriter && !isReplaced(each));
    if (ofNamed.length > 0 || !anonymous?.foreignWriter) return ofNamed;
    return warning(anonymous.foreignWriter, anonymous.node, `its anonymous volume at ${anonymous.target}`);
  });
}
