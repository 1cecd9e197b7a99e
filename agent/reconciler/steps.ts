import type { NetworkAttachment } from '../../shared/model/network.ts';
import type { Assignment } from '../../shared/model/task.ts';
import type { ContainerView, NetworkView } from '../docker/engine.ts';

/**
 * One action that `decide` asks for and `perform` carries out. `name` names the container, image or network, or is the
 * task's id for `release-resources`.
 */
export type Step =
  | { type: 'inspect'; name: string }
  | { type: 'create'; name: string; task: Assignment }
  | { type: 'start'; name: string; task: Assignment; container: ContainerView; rejoin: boolean }
  | { type: 'post-start'; name: string; container: ContainerView; forTask: Assignment }
  /** If `forTask` is given, that task's `pre_stop` hooks run first. */
  | { type: 'stop'; name: string; container: ContainerView; forTask?: Assignment }
  | { type: 'find-shared-container'; name: string }
  | { type: 'remove'; name: string; container: ContainerView }
  | { type: 'find-image'; name: string; forTask: Assignment }
  | { type: 'pull'; name: string; forTask: Assignment }
  | { type: 'ensure-network'; name: string; network: NetworkAttachment; stack: string }
  | { type: 'remove-network'; name: string; network: NetworkView }
  | { type: 'release-resources'; name: string };

type Kind = 'container' | 'image' | 'network' | 'resources' | 'lifecycle-hook' | 'shared-container';

/** Each type of step has its own limit, so that slow pulls or long grace periods delay no other kind of work. */
export const STEP_TYPES: Record<Step['type'], { kind: Kind; maxAtOnce: number }> = {
  inspect: { kind: 'container', maxAtOnce: 16 },
  create: { kind: 'container', maxAtOnce: 8 },
  start: { kind: 'container', maxAtOnce: 8 },
  // The subject isn't the container, so that a hook that hangs doesn't prevent the container from being stopped.
  'post-start': { kind: 'lifecycle-hook', maxAtOnce: 128 },
  'find-shared-container': { kind: 'shared-container', maxAtOnce: 8 },
  stop: { kind: 'container', maxAtOnce: 128 },
  remove: { kind: 'container', maxAtOnce: 8 },
  'find-image': { kind: 'image', maxAtOnce: 8 },
  pull: { kind: 'image', maxAtOnce: 16 },
  // Docker picks a subnet and writes firewall rules for each network, and has had races in both.
  'ensure-network': { kind: 'network', maxAtOnce: 1 },
  'remove-network': { kind: 'network', maxAtOnce: 1 },
  'release-resources': { kind: 'resources', maxAtOnce: 32 },
};

export function subject(kind: Kind, name: string): string {
  return `${kind} ${name}`;
}

/**
 * What a step acts on. A subject has one step at a time, so the engine's answers about it can't arrive out of order.
 */
export function subjectOf(step: Step): string {
  return subject(STEP_TYPES[step.type].kind, step.name);
}

export function retryKey(step: Pick<Step, 'type' | 'name'>): string {
  return `${step.type} ${step.name}`;
}
