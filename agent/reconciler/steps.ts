import type { NetworkAttachment } from '../../shared/model/network.ts';
import type { Assignment } from '../../shared/model/task.ts';
import type { ContainerView, NetworkView } from '../docker/engine.ts';

/** `name` is that of the container, image or network, or the id of the task whose holdings are released. */
export type Step =
  | { type: 'inspect'; name: string }
  | { type: 'create'; name: string; task: Assignment }
  | { type: 'start'; name: string; task: Assignment; container: ContainerView; rejoin: boolean }
  | { type: 'post-start'; name: string; container: ContainerView; forTask: Assignment }
  /** With `forTask`, that task's `pre_stop` hooks come first. */
  | { type: 'stop'; name: string; container: ContainerView; forTask?: Assignment }
  | { type: 'find-neighbour'; name: string }
  | { type: 'remove'; name: string; container: ContainerView }
  | { type: 'find-image'; name: string; forTask: Assignment }
  | { type: 'pull'; name: string; forTask: Assignment }
  | { type: 'ensure-network'; name: string; network: NetworkAttachment; stack: string }
  | { type: 'remove-network'; name: string; network: NetworkView }
  | { type: 'release'; name: string };

export type Kind = 'container' | 'image' | 'network' | 'holding' | 'hook' | 'neighbour';

/** Each type has its own bound, so that slow pulls or long graces hold up nothing else. */
export const STEP_TYPES: Record<Step['type'], { kind: Kind; maxAtOnce: number }> = {
  inspect: { kind: 'container', maxAtOnce: 16 },
  create: { kind: 'container', maxAtOnce: 8 },
  start: { kind: 'container', maxAtOnce: 8 },
  // Not of the container's kind, so that a hook which hangs doesn't keep it from being stopped.
  'post-start': { kind: 'hook', maxAtOnce: 128 },
  'find-neighbour': { kind: 'neighbour', maxAtOnce: 8 },
  stop: { kind: 'container', maxAtOnce: 128 },
  remove: { kind: 'container', maxAtOnce: 8 },
  'find-image': { kind: 'image', maxAtOnce: 8 },
  pull: { kind: 'image', maxAtOnce: 16 },
  // Engines choose a subnet and write firewall rules for each, and have raced with themselves over both.
  'ensure-network': { kind: 'network', maxAtOnce: 1 },
  'remove-network': { kind: 'network', maxAtOnce: 1 },
  release: { kind: 'holding', maxAtOnce: 32 },
};

export function subject(kind: Kind, name: string): string {
  return `${kind} ${name}`;
}

/** A subject has one step at a time, so what the engine said of it can't arrive out of order. */
export function subjectOf(step: Step): string {
  return subject(STEP_TYPES[step.type].kind, step.name);
}

export function retryKey(step: Pick<Step, 'type' | 'name'>): string {
  return `${step.type} ${step.name}`;
}
