import { IMAGE_SUPPLY_SINCE } from '../../../shared/model/image.ts';
import { referenceOf, withTag } from '../../../shared/model/image-reference.ts';
import type { TaskSpec } from '../../../shared/model/spec.ts';
import { isAtLeast } from '../../../shared/protocol/gates.ts';
import type { Login } from '../state/images.ts';
import { isWanted } from '../state/queries.ts';
import type { Change, Node, Service, Spec } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { imageReferenceOf } from './reference.ts';

export function shippedIds({ container }: TaskSpec): string[] {
  return container.imageSource?.shipped?.map(({ id }) => id) ?? [];
}

/** The registry that a node would pull from. */
export function registryOf({ container: { image, imageSource } }: TaskSpec): string | undefined {
  return imageSource?.shipped || imageSource?.pullPolicy === 'never' ? undefined : referenceOf(image)?.registry;
}

export function loginOf(state: State, spec: Spec): Login | undefined {
  const logins = state.images.loginsByStack.of(spec.stack);
  return logins.size > 0 ? logins.get(registryOf(spec) ?? '') : undefined;
}

export function isTooOld(node: Node | undefined): boolean {
  return node !== undefined && !isAtLeast(node.agentVersion, IMAGE_SUPPLY_SINCE);
}

function versionsOf({ spec, update }: Service): TaskSpec[] {
  return update?.from ? [spec, update.from.task] : [spec];
}

/** What a stack runs, and all that it could be rolled back to. */
export function versionsIn(state: State, stack: string): TaskSpec[] {
  return [
    ...[...state.servicesByStack.of(stack).values()].flatMap(versionsOf),
    ...[...state.revisionsByStack.of(stack).values()].flatMap(({ releases }) => releases.map(({ task }) => task)),
  ];
}

/** The services, removed ones too, that have data on a node. */
export function servicesWithData(state: State): Set<string> {
  return new Set([...state.pins.tables.pin.values()].map(({ service }) => service));
}

/** The shipped images that are still needed. A removed service's is, for as long as its data is there. */
export function namedImages(state: State): Set<string> {
  const versions = [...state.servicesByStack.names()].flatMap((stack) => versionsIn(state, stack));
  const withData = servicesWithData(state);
  const last = [...state.images.last.values()].filter(({ service }) => withData.has(service));
  return new Set([
    ...[...state.specs.values(), ...versions].flatMap(shippedIds),
    ...last.flatMap(({ pinned }) => pinned.shipped?.map(({ id }) => id) ?? []),
  ]);
}

/** Whether a shipped image may have lost the last record that named it. */
export function dropsImage(change: Change): boolean {
  const isShipped = (task: TaskSpec | undefined): boolean => task?.container.imageSource?.shipped !== undefined;
  if (change.kind === 'spec') return !change.after && isShipped(change.before);
  if (change.kind === 'revision') return !change.after && !!change.before?.releases.some(({ task }) => isShipped(task));
  if (change.kind === 'pin' || change.kind === 'lastImage') return !change.after;
  if (change.kind !== 'service') return false;
  const from = change.before?.update?.from?.task;
  return isShipped(from) && from !== change.after?.update?.from?.task;
}

function specsOn(state: State, node: Node): Spec[] {
  return [...new Set([...state.tasksByNode.of(node.id).values()].filter(isWanted).map(({ spec }) => spec))];
}

export function needsShipped(state: State, node: Node, id: string): boolean {
  return specsOn(state, node).some((spec) => shippedIds(spec).includes(id));
}

/** Only for an image that one of the node's own tasks names. */
export function loginForNode(state: State, node: Node, image: string): Login | undefined {
  const specs = specsOn(state, node).filter((spec) => withTag(imageReferenceOf(spec)) === image);
  return specs.map((spec) => loginOf(state, spec)).find(Boolean);
}

/** The nodes with older agents that run a stack's image now. If there are no others, all of them. */
export function olderNodesFor(state: State, stack: string, image: string): string[] {
  const running = [...state.servicesByStack.of(stack).values()]
    .filter(({ spec }) => spec.container.image === image)
    .flatMap(({ name }) => state.tasksOf(name).filter(isWanted))
    .flatMap(({ nodeId }) => state.nodes.get(nodeId) ?? []);
  const all = [...state.nodes.values()];
  return [...new Set((all.every(isTooOld) ? all : running.filter(isTooOld)).map(({ name }) => name))].sort();
}
