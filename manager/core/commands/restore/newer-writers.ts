import { isWanted } from '../../state/queries.ts';
import type { Task } from '../../state/records.ts';
import { retire } from '../../state/tasks.ts';
import type { Transaction } from '../../state/transaction.ts';
import { pinsHolding, pinTask } from '../../storage/pinning.ts';
import { writtenKeys } from '../../storage/writers.ts';
import { taskIdIn } from './history.ts';

/**
 * Confirming a restore stops a node's newer containers, and starts the backup's tasks. On a share the two would be writers
 * at once, and no agent would see both. So a newer container of a slot with data gets a task that is being stopped,
 * which the slot waits for.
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
    // The slot's first container ran only after the backup, so that is where its data is.
    if (hadNoData) pinTask(state, newer);
    retire(tx, newer, 'it is newer than the restored state');
  }
}
