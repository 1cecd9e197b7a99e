// Detects a store that is older than the cluster's nodes. A change is durable before any node hears of it, so a crash
// or a failover never leaves a node ahead. A node that is ahead means that the store was restored from a copy.

import type { RestoreStatus } from '../../../../shared/api/restore.ts';
import type { StorePosition } from '../../../../shared/protocol/messages.ts';
import type { Node } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { MAX_EVENTS } from '../../state/transaction.ts';
import { MAX_TERMS } from '../cluster.ts';

/** How long a node may take to remove the containers that it was told to remove. */
const REMOVAL_GRACE_MS = 600_000;

/** How a node differs from the store: the containers that only the node has, and the tasks that it doesn't run. */
export interface Difference extends Pick<RestoreStatus['nodes'][number], 'newer' | 'gone'> {
  /** The ids of the tasks whose containers on the node have exited. */
  exited?: string[] | undefined;
}

/** How far the store has got. Agents remember this, and send it back when they reconnect. */
export function positionOf({ cluster, events, lastEventSequence: sequence }: State): StorePosition | undefined {
  const [term, time] = [cluster.terms?.at(-1)?.id, events.get(String(sequence))?.time];
  return term && time ? { term, sequence, time } : undefined;
}

/** When the store's history and that of a node with this position diverged. With no position, when this term began. */
export function partedAtMs({ cluster: { terms = [] } }: State, position: StorePosition | undefined): number {
  const next = terms.find((_term, index) => position && terms[index - 1]?.id === position.term);
  return (next ?? terms.at(-1))?.asOfMs ?? 0;
}

/** Whether a node's position is missing from the store's history. `epoch` is the highest that the node has seen. */
export function isUnknownPosition(state: State, { term, sequence, time }: StorePosition, epoch: number): boolean {
  const { terms = [] } = state.cluster;
  const index = terms.findIndex(({ id }) => id === term);
  // An unknown term is excused only if it is old enough to have dropped off the list.
  if (index < 0) return terms.length < MAX_TERMS || epoch > (terms[0]?.afterEpoch ?? 0);
  if (sequence > (terms[index + 1]?.afterSequence ?? state.lastEventSequence)) return true;
  // A restored snapshot of a running machine continues in the same term, and gives the same numbers to other events.
  return (state.events.get(String(sequence))?.time ?? time) !== time;
}

/**
 * Whether a node may legitimately still have containers of tasks that the store has forgotten, along with their events.
 */
function mayHaveLeftovers(state: State, node: Node): boolean {
  const sinceMs = partedAtMs(state, undefined) - REMOVAL_GRACE_MS;
  const recent = [...state.events.values()].filter(({ time }) => Date.parse(time) >= sinceMs);
  const had = (type: string): boolean =>
    recent.some((event) => event.type === type && (event.node ?? node.name) === node.name);
  const wasAway = had('node.down') || had('node.engine-up') || (had('node.ready') && !had('node.joined'));
  const isAway = node.status !== 'ready' || node.engineLostAtMs !== undefined;
  return isAway || wasAway || had('cluster.restored') || recent.length === MAX_EVENTS;
}

/**
 * Whether a node has a container of a task that the store never had. This catches a restore where positions can't: an
 * agent before 0.7.0 keeps none, and an agent's data directory may have been restored along with the store.
 */
export function hasUnknownContainer(state: State, node: Node, containerNames: string[]): boolean {
  const unknown = new Set(containerNames.map(taskIdIn).filter((id) => !state.tasks.get(id)));
  if (unknown.size === 0) return false;
  const sinceMs = partedAtMs(state, undefined) - REMOVAL_GRACE_MS;
  for (const { type, time, service, task = '' } of state.events.values()) {
    unknown.delete(task);
    // A successor that never started has a container but no event, so excuse all containers of a service that was just
    // removed.
    if (type !== 'service.removed' || Date.parse(time) < sinceMs) continue;
    for (const name of containerNames) if (name.startsWith(`${service}.`)) unknown.delete(taskIdIn(name));
  }
  return unknown.size > 0 && (state.cluster.unheardNodeIds?.includes(node.id) || !mayHaveLeftovers(state, node));
}

/** A task's container is named `SERVICE.SLOT.ID`. */
export function taskIdIn(containerName: string): string {
  return containerName.slice(containerName.lastIndexOf('.') + 1);
}
