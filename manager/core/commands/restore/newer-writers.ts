// Accounts for tasks that started after the backup was taken: the anonymous volumes that they wrote, and the containers
// that they still run.

import { isAtLeast, SINCE } from '../../../../shared/protocol/gates.ts';
import type { TaskVolume } from '../../../../shared/protocol/volumes.ts';
import { type Pin, pinKey } from '../../state/pins.ts';
import { isWanted } from '../../state/queries.ts';
import type { Task } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { retire } from '../../state/tasks.ts';
import type { Transaction } from '../../state/transaction.ts';
import { isSoleReplica, isUnnamed, stickyOf } from '../../storage/mounts.ts';
import { pinsHolding, pinTask } from '../../storage/pinning.ts';
import { writtenKeys } from '../../storage/writers.ts';
import { pinAnonymousVolume } from '../volumes/takeover.ts';
import { taskIdIn } from './history.ts';

/** Whether `doubtUnwritten` made the pin. Otherwise only an agent that can't name its volumes has such pins. */
function isFromDoubt(state: State, pin: Pin): boolean {
  const node = state.nodes.get(pin.nodeId);
  return isUnnamed(pin) && node !== undefined && isAtLeast(node.agentVersion, SINCE.storageFacts);
}

/**
 * Pins slots to the anonymous volumes that they first wrote to after the backup. Of several, the newest has the data.
 * `surveys` is by node id.
 */
export function pinNewerVolumes(
  { state }: Transaction,
  surveys: ReadonlyMap<string, { anonymous?: TaskVolume[] }>,
): void {
  const newestFirst = [...surveys]
    .flatMap(([nodeId, { anonymous = [] }]) =>
      anonymous.flatMap((volume) => (volume.isWritten ? { ...volume, nodeId } : [])),
    )
    .sort((a, b) => (b.sinceMs ?? 0) - (a.sinceMs ?? 0));
  for (const { service: serviceName, volume: name, slot = '', target, lineage, nodeId } of newestFirst) {
    const [service, node] = [state.services.get(serviceName), state.nodes.get(nodeId)];
    if (!service || !node || (service.lineage ?? 'first') !== lineage) continue;
    const isSticky = stickyOf(service.spec.placement, target) ?? isSoleReplica(service);
    // A global service's slot is its node's id, and needs no pin.
    const isReplica = slot !== nodeId && (slot === '1' || state.slotTasks(serviceName, slot).length > 0);
    const pins = [...state.pins.byService.of(serviceName).values()].filter(
      (pin) => pin.slot === slot && pin.target === target,
    );
    const isPinned = pins.some((pin) => !isFromDoubt(state, pin));
    if (!isSticky || !isReplica || isPinned || state.pins.unpinnedAt(nodeId, { kind: 'volume', name })) continue;
    for (const pin of pins) state.pins.tables.pin.delete(pinKey(pin));
    pinAnonymousVolume(state, node, { service: serviceName, slot, name, target, lineage });
  }
}

/**
 * Makes slots with data wait for their newer containers on this node to stop.
 *
 * Confirming a restore stops those containers and starts the backup's tasks. On a network share both would write at
 * once, and no agent would see both. So each such container is given a task that is being stopped, which its slot waits
 * for.
 */
export function awaitNewerWriters(tx: Transaction, nodeId: string, containerNames: string[]): void {
  const { state } = tx;
  for (const name of containerNames) {
    const id = taskIdIn(name);
    const [, service = '', slot = ''] = /^(.+)\.(\d+)\.[^.]+$/.exec(name) ?? [];
    const older = state.slotTasks(service, slot).filter(isWanted);
    const spec = state.services.get(service)?.spec;
    if (!spec || state.tasks.get(id) || !older.some((task) => writtenKeys(task.spec, slot).length > 0)) continue;
    const hadNoData = pinsHolding(state, spec, slot).every(({ unprovenBy }) => unprovenBy !== undefined);
    for (const task of older) retire(tx, task, 'a newer task of its slot has to stop first');
    const newer: Task = {
      ...{ id, spec, slot, nodeId, serial: state.lastTaskSerial + 1, createdAtMs: tx.nowMs, upAtMs: tx.nowMs },
      desired: 'running',
      status: { state: 'running' },
    };
    // The slot's first container ran only after the backup, so its data is on this node.
    if (hadNoData) pinTask(state, newer);
    retire(tx, newer, 'it is newer than the restored state');
  }
}
