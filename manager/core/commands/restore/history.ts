import type { StorePosition } from '../../../../shared/protocol/messages.ts';
import type { Node, TermRecord } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { MAX_EVENTS, type Transaction } from '../../state/transaction.ts';

// Whether a node has seen changes that the store lacks. Changes are durable before a node hears of them, so that is never
// so after a crash or a failover, and always means that the store was put back from a copy.

const MAX_TERMS = 200;
/** Time for a node to remove the containers that it was told to. */
const SETTLE_MS = 600_000;

/** To be a manager's first write. A copy of the store goes on with terms of its own, whose ids no node has seen. */
export function recordTerm({ state, random, nowMs }: Transaction): void {
  const { cluster, lastEventSequence: afterSequence } = state;
  const lastTime = state.events.get(String(afterSequence))?.time;
  const asOfMs = cluster.restored?.backupAtMs ?? (lastTime ? Date.parse(lastTime) : nowMs);
  const term: TermRecord = { id: random.id(), afterEpoch: cluster.epoch, afterSequence, asOfMs };
  state.clusters.put({ ...cluster, terms: [...(cluster.terms ?? []), term].slice(-MAX_TERMS) });
}

export function positionOf({ cluster, events, lastEventSequence: sequence }: State): StorePosition | undefined {
  const [term, time] = [cluster.terms?.at(-1)?.id, events.get(String(sequence))?.time];
  return term && time ? { term, sequence, time } : undefined;
}

/** When the store last had what a node with that position had. */
export function partedAtMs({ cluster: { terms = [] } }: State, position: StorePosition | undefined): number {
  const next = terms.find((_term, index) => position && terms[index - 1]?.id === position.term);
  return (next ?? terms.at(-1))?.asOfMs ?? 0;
}

export function isUnknownPosition(state: State, { term, sequence, time }: StorePosition, epoch: number): boolean {
  const { terms = [] } = state.cluster;
  const index = terms.findIndex(({ id }) => id === term);
  if (index < 0) return terms.length < MAX_TERMS || epoch > (terms[0]?.afterEpoch ?? 0);
  if (sequence > (terms[index + 1]?.afterSequence ?? state.lastEventSequence)) return true;
  // A snapshot of a running machine goes on in the same term, and gives the same numbers to other events.
  return (state.events.get(String(sequence))?.time ?? time) !== time;
}

/** Whether a node may rightly still have containers of tasks that the store has forgotten, events and all. */
function mayHaveLeftovers(state: State, node: Node): boolean {
  const sinceMs = partedAtMs(state, undefined) - SETTLE_MS;
  const recent = [...state.events.values()].filter(({ time }) => Date.parse(time) >= sinceMs);
  const had = (type: string): boolean =>
    recent.some((event) => event.type === type && (event.node ?? node.name) === node.name);
  const wasAway = had('node.down') || had('node.engine-up') || (had('node.ready') && !had('node.joined'));
  const isAway = node.status !== 'ready' || node.engineLostAtMs !== undefined;
  return isAway || wasAway || had('cluster.restored') || recent.length === MAX_EVENTS;
}

/** For an agent before 0.7.0, which has no position, and for one whose data directory was put back with the store. */
export function hasUnknownContainer(state: State, node: Node, containerNames: string[]): boolean {
  const unknown = new Set(containerNames.map(taskIdIn).filter((id) => !state.tasks.get(id)));
  if (unknown.size === 0) return false;
  const sinceMs = partedAtMs(state, undefined) - SETTLE_MS;
  for (const { type, time, service, task = '' } of state.events.values()) {
    unknown.delete(task);
    // A successor that never started has a container, and no event.
    if (type !== 'service.removed' || Date.parse(time) < sinceMs) continue;
    for (const name of containerNames) if (name.startsWith(`${service}.`)) unknown.delete(taskIdIn(name));
  }
  return unknown.size > 0 && (state.cluster.unheardNodeIds?.includes(node.id) || !mayHaveLeftovers(state, node));
}

export function taskIdIn(containerName: string): string {
  return containerName.slice(containerName.lastIndexOf('.') + 1);
}
