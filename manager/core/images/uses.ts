// Which images and registry logins the stacks still need, and which of them a node may ask for.

import { referenceOf, withTag } from '../../../shared/model/image-reference.ts';
import type { TaskSpec } from '../../../shared/model/spec.ts';
import type { Assignment } from '../../../shared/model/task.ts';
import { isAtLeast, SINCE } from '../../../shared/protocol/gates.ts';
import type { Login } from '../state/images.ts';
import { isWanted } from '../state/queries.ts';
import type { Change, Node, Service, Spec } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { imageReferenceOf } from './pinning.ts';

export function shippedIds({ container }: TaskSpec): string[] {
  return container.imageSource?.shipped?.map(({ id }) => id) ?? [];
}

/** The registry that a node would pull from. Undefined if it would not pull. */
export function registryOf({ container: { image, imageSource } }: TaskSpec): string | undefined {
  return imageSource?.shipped || imageSource?.pullPolicy === 'never' ? undefined : referenceOf(image)?.registry;
}

function loginOf(state: State, spec: Spec): Login | undefined {
  const logins = state.images.loginsByStack.of(spec.stack);
  return logins.size > 0 ? logins.get(registryOf(spec) ?? '') : undefined;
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

/** The specs of the node's tasks, and of the services that it is the standby of. */
export function specsOn(state: State, node: Node): Spec[] {
  const standbys = [...state.volumes.tables.standby.values()].filter(({ nodeId }) => nodeId === node.id);
  const services = standbys.flatMap((standby) => standby.services.flatMap((name) => state.services.get(name) ?? []));
  const tasks = [...state.tasksByNode.of(node.id).values()].filter(isWanted);
  return [...new Set([...tasks, ...services].map(({ spec }) => spec))];
}

/** Whether one of these specs runs this shipped image. */
export function needsShipped(specs: Spec[], id: string): boolean {
  return specs.some((spec) => shippedIds(spec).includes(id));
}

/** The registry login for an image, if one of these specs runs it. */
export function loginFor(state: State, specs: Spec[], image: string): Login | undefined {
  const users = specs.filter((spec) => withTag(imageReferenceOf(spec)) === image);
  return users.map((spec) => loginOf(state, spec)).find(Boolean);
}

/** As much of a task as a node needs to fetch the spec's image beforehand. */
export function imageTaskOf(spec: Spec): Assignment {
  const { imageSource, platform } = spec.container;
  // `always` is for starts. Here it would pull an image that the node has.
  const source = imageSource?.pullPolicy === 'always' ? { ...imageSource, pullPolicy: undefined } : imageSource;
  const container = { image: imageReferenceOf(spec), imageSource: source, platform };
  return { id: 'image', stack: spec.stack, service: spec.service, slot: '1', desired: 'ready', container };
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
