// Which images and registry logins the stacks still need.

import { referenceOf } from '../../../shared/model/image-reference.ts';
import type { TaskSpec } from '../../../shared/model/spec.ts';
import { isAtLeast, SINCE } from '../../../shared/protocol/gates.ts';
import { isWanted } from '../state/queries.ts';
import type { Change, Node, Service } from '../state/records.ts';
import type { State } from '../state/state.ts';

export function shippedIds({ container }: TaskSpec): string[] {
  return container.imageSource?.shipped?.map(({ id }) => id) ?? [];
}

/** The registry that a node would pull from. Undefined if it would not pull. */
export function registryOf({ container: { image, imageSource } }: TaskSpec): string | undefined {
  return imageSource?.shipped || imageSource?.pullPolicy === 'never' ? undefined : referenceOf(image)?.registry;
}

/** Whether a node's agent is too old to be sent images or registry logins. */
export function predatesImageSupply(node: Node | undefined): boolean {
  return node !== undefined && !isAtLeast(node.agentVersion, SINCE.imageSupply);
}

function taskSpecsOfService({ spec, update }: Service): TaskSpec[] {
  return update?.from ? [spec, update.from.task] : [spec];
}

/** The task specs that a stack runs, and all that it could be rolled back to. */
export function taskSpecsOfStack(state: State, stack: string): TaskSpec[] {
  return [
    ...[...state.servicesByStack.of(stack).values()].flatMap(taskSpecsOfService),
    ...[...state.revisionsByStack.of(stack).values()].flatMap(({ releases }) => releases.map(({ task }) => task)),
  ];
}

/** The names of the services that have data on a node, including removed ones. */
export function servicesWithData(state: State): Set<string> {
  return new Set([...state.pins.tables.pin.values()].map(({ service }) => service));
}

/**
 * The ids of the shipped images that are still needed. A removed service's image is kept for as long as its data is.
 */
export function namedImages(state: State): Set<string> {
  const versions = [...state.servicesByStack.names()].flatMap((stack) => taskSpecsOfStack(state, stack));
  const withData = servicesWithData(state);
  const last = [...state.images.last.values()].filter(({ service }) => withData.has(service));
  return new Set([
    ...[...state.specs.values(), ...versions].flatMap(shippedIds),
    ...last.flatMap(({ pinned }) => pinned.shipped?.map(({ id }) => id) ?? []),
  ]);
}

/** Whether a change may have removed the last reference to a shipped image. */
export function dropsImage(change: Change): boolean {
  const isShipped = (task: TaskSpec | undefined): boolean => task?.container.imageSource?.shipped !== undefined;
  if (change.kind === 'spec') return !change.after && isShipped(change.before);
  if (change.kind === 'revision') return !change.after && !!change.before?.releases.some(({ task }) => isShipped(task));
  if (change.kind === 'pin' || change.kind === 'lastImage') return !change.after;
  if (change.kind !== 'service') return false;
  const from = change.before?.update?.from?.task;
  return isShipped(from) && from !== change.after?.update?.from?.task;
}

/**
 * The nodes that run a stack's image under an agent too old to be sent images. If every agent is that old, all nodes.
 */
export function olderNodesFor(state: State, stack: string, image: string): string[] {
  const running = [...state.servicesByStack.of(stack).values()]
    .filter(({ spec }) => spec.container.image === image)
    .flatMap(({ name }) => state.tasksOf(name).filter(isWanted))
    .flatMap(({ nodeId }) => state.nodes.get(nodeId) ?? []);
  const all = [...state.nodes.values()];
  return [
    ...new Set((all.every(predatesImageSupply) ? all : running.filter(predatesImageSupply)).map(({ name }) => name)),
  ].sort();
}
