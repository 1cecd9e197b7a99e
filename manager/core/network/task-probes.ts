import { MAX_PROBING_TASKS } from '../../../shared/protocol/doctor.ts';
import { type AddressedTask, holdsAddress } from '../state/network.ts';
import { isWanted } from '../state/queries.ts';
import type { Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { grantedNetworks } from './attachments.ts';

// Chooses the connections between tasks that `berth doctor` tests.

/** One connection to test. */
export interface TaskProbe {
  /**
   * Undefined if the node itself sends the probe, because none of its tasks shares a network with a task on the peer.
   */
  from: AddressedTask | undefined;
  to: AddressedTask;
}

/** By node and then by network, the tasks that can take part in a probe. */
export type ProbeTasks = Map<string, Map<string, AddressedTask[]>>;

/** Excludes a task that may have its own firewall or network stack, since its silence would prove nothing. */
export function canBeProbed(task: Task | undefined): task is AddressedTask {
  if (!holdsAddress(task) || !task.status.up || !isWanted(task)) return false;
  const { runtime, settings } = task.spec.container;
  return !runtime && !settings?.privileged && !settings?.capAdd?.some((name) => /^(CAP_)?(NET_ADMIN|ALL)$/i.test(name));
}

export function probeTasksOf(state: State): ProbeTasks {
  const byNode: ProbeTasks = new Map();
  for (const task of state.tasks.values()) {
    if (!canBeProbed(task)) continue;
    const byNetwork = byNode.get(task.nodeId) ?? new Map<string, AddressedTask[]>();
    byNode.set(task.nodeId, byNetwork);
    for (const { name } of grantedNetworks(task)) if (!byNetwork.get(name)?.push(task)) byNetwork.set(name, [task]);
  }
  return byNode;
}

/** One probe to each of the peers that has a task, and one within the node if two of its tasks share a network. */
export function taskProbesFrom(tasks: ProbeTasks, nodeId: string, peerIds: string[]): TaskProbe[] {
  const own = [...(tasks.get(nodeId) ?? [])];
  const senders = new Set<AddressedTask>();
  return [nodeId, ...peerIds].flatMap((peerId): TaskProbe[] => {
    const theirs = tasks.get(peerId);
    for (const [network, [from]] of own) {
      const to = theirs?.get(network)?.find((task) => task !== from);
      if (!from || !to || (senders.size >= MAX_PROBING_TASKS && !senders.has(from))) continue;
      senders.add(from);
      return [{ from, to }];
    }
    const to = peerId === nodeId ? undefined : theirs?.values().next().value?.[0];
    return to ? [{ from: undefined, to }] : [];
  });
}
