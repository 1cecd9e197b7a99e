// Which images and registry logins a node may fetch from the manager.
import { withTag } from '../../../shared/model/image-reference.ts';
import type { Assignment } from '../../../shared/model/task.ts';
import type { Login } from '../state/images.ts';
import { isWanted } from '../state/queries.ts';
import type { Node, Spec } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { imageReferenceOf } from './pinning.ts';
import { registryOf, shippedIds } from './uses.ts';

function loginOf(state: State, spec: Spec): Login | undefined {
  const logins = state.images.loginsByStack.of(spec.stack);
  return logins.size > 0 ? logins.get(registryOf(spec) ?? '') : undefined;
}

/** The specs of the node's tasks, and of the services that it is the standby of or that are moving to it. */
export function specsOn(state: State, node: Node): Spec[] {
  const standbys = [...state.volumes.tables.standby.values()].filter(({ nodeId }) => nodeId === node.id);
  const moves = [...state.volumes.tables.volumeMove.values()].filter(({ toNodeId }) => toNodeId === node.id);
  const services = [...standbys, ...moves].flatMap((each) =>
    each.services.flatMap((name) => state.services.get(name) ?? []),
  );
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
