import { sameContent } from '../../../shared/util/canonical.ts';
import { holdsRoom } from './queries.ts';
import type { Change } from './records.ts';
import type { State } from './state.ts';

/** What to look at when a wait is over. */
export interface WakeTarget {
  service: string;
  /** False for a wait that only the service's update, job runs or pending tasks depend on. */
  includesSlots: boolean;
}

export const serviceAndSlots = (service: string): WakeTarget => ({ service, includesSlots: true });

/** Waking this costs the same however many slots the service has. */
export const paceOf = (service: string): WakeTarget => ({ service, includesSlots: false });

/** Whether only an update's lists of watched and failed slots have changed. No slot's next step depends on those. */
function isOnlyUpdateProgress({ before, after }: Change<'service'>): boolean {
  if (!before?.update || !after?.update || before.update === after.update) return false;
  const { watched, failedSlots } = before.update;
  return sameContent(before, { ...after, update: { ...after.update, watched, failedSlots } });
}

/** What has changed, and so what the next round of decisions has to look at. */
export class Work {
  /** Services to reconcile in all of their slots. */
  readonly services = new Set<string>();
  /** Single slots to reconcile, by service. */
  readonly slots = new Map<string, Set<string>>();
  /** Nodes whose record or presence changed. */
  readonly nodes = new Set<string>();
  /** Those of `nodes` whose record changed. */
  readonly alteredNodes = new Set<string>();
  /** Nodes that were given a task. */
  readonly occupied = new Set<string>();
  /** Nodes where a task released its claims. */
  readonly roomier = new Set<string>();
  /** Data has moved or was unpinned, or a group is moving, so a task that waits for either may have a node now. */
  hasNewAffinity = false;

  get isEmpty(): boolean {
    return (
      !this.hasNewAffinity &&
      this.services.size + this.slots.size + this.nodes.size + this.roomier.size + this.occupied.size === 0
    );
  }

  addSlot(service: string, slot: string): void {
    const slots = this.slots.get(service);
    if (slots) slots.add(slot);
    else this.slots.set(service, new Set([slot]));
  }

  /** Adds a service's update, job runs and pending tasks, but none of its slots. */
  addServiceOnly(service: string): void {
    if (!this.slots.has(service)) this.slots.set(service, new Set());
  }

  addWoken({ service, includesSlots }: WakeTarget): void {
    if (includesSlots) this.services.add(service);
    else this.addServiceOnly(service);
  }

  addChange(change: Change): void {
    if (change.kind === 'service' && isOnlyUpdateProgress(change)) this.addServiceOnly(change.key);
    else if (change.kind === 'service') this.services.add(change.key);
    if (change.kind === 'node') this.addNode(change.key);
    if (change.kind !== 'task') return;
    const { before, after } = change;
    const task = after ?? before;
    // A new task that replaces none and may start at once leaves nothing to decide in its slot, even once it is placed.
    const isRoutine =
      after?.desired === 'running' && !before?.nodeId && !after.replaces && after.unplacedAtMs === undefined;
    if (task && !isRoutine) this.addSlot(task.spec.service, task.slot);
    if (after?.nodeId && !before?.nodeId) this.occupied.add(after.nodeId);
    if (before?.nodeId && holdsRoom(before) && !(after && holdsRoom(after) && after.spec === before.spec)) {
      this.roomier.add(before.nodeId);
    }
  }

  /** Adds all services and nodes, for a manager that has just started or has had to undo decisions. */
  addEverything(state: State): void {
    for (const name of [...state.services.keys(), ...state.slotsByService.names()]) this.services.add(name);
    for (const id of state.nodes.keys()) this.addNode(id);
  }

  addNode(id: string): void {
    this.nodes.add(id);
    this.alteredNodes.add(id);
  }
}
