import type { NodeView } from '../../../shared/api/schemas.ts';
import { byName } from '../../../shared/util/text.ts';
import { networkViewOf } from '../network/links.ts';
import { MEMORY_BYTES, MICRO_CPUS, TASKS } from '../state/claims.ts';
import type { Node } from '../state/records.ts';
import type { State } from '../state/state.ts';

export function nodeView(state: State, node: Node): NodeView {
  const { name, id, hostname, role, address, agentVersion, status, availability, labels, fingerprint } = node;
  const taken = state.ledger.on(id);
  return {
    name,
    id,
    hostname,
    role,
    address,
    agentVersion,
    status,
    connected: state.presenceOf(id) === 'heard',
    availability,
    datacenter: node.datacenter ?? null,
    class: node.class ?? null,
    labels,
    fingerprint,
    network: networkViewOf(state, node),
    tasks: taken.get(TASKS) ?? 0,
    reserved: { cpus: (taken.get(MICRO_CPUS) ?? 0) / 1e6, memoryBytes: taken.get(MEMORY_BYTES) ?? 0 },
  };
}

export function nodeViews(state: State): NodeView[] {
  return [...state.nodes.values()].sort(byName).map((node) => nodeView(state, node));
}
