import type { Assignment } from '../../shared/model/task.ts';
import type { Cancel, Clock } from '../../shared/util/clock.ts';
import type { State } from '../core/state/state.ts';
import type { Delta } from './assignments.ts';

/** The longest that news of the network waits for a large deploy. */
const NEWS_EVERY_MS = 5000;

export interface AssignmentBufferEvents {
  /** What the nodes have yet to hear of the network should go now. */
  newsDue(): void;
  /** No more will come for this node, so its tasks should be taken. */
  complete(nodeId: string): void;
}

/** Keeps a large deploy's tasks until its last lot is made. Sent with each lot, they would take a message each, and as many reports. */
export class AssignmentBuffer {
  private readonly state: State;
  private readonly clock: Clock;
  private readonly events: AssignmentBufferEvents;
  private readonly byNode = new Map<string, Assignment[]>();
  private readonly stacks = new Set<string | undefined>();
  private cancelTimer: Cancel | undefined;

  constructor(state: State, clock: Clock, events: AssignmentBufferEvents) {
    this.state = state;
    this.clock = clock;
    this.events = events;
  }

  /** Takes what a commit has for the nodes, and calls `tell` with all that is not to wait. */
  sort(deltas: Iterable<[nodeId: string, delta: Delta]>, tell: (nodeId: string, delta: Delta) => void): void {
    const { state, byNode } = this;
    for (const name of state.postponed) this.stacks.add(state.services.get(name)?.stack);
    for (const [nodeId, delta] of deltas) {
      if (delta.removed.length > 0 || !delta.tasks.every((task) => this.mayWait(task))) tell(nodeId, delta);
      else if (!byNode.get(nodeId)?.push(...delta.tasks)) byNode.set(nodeId, delta.tasks);
    }
    this.watch();
  }

  take(nodeId: string): Delta {
    const tasks = this.byNode.get(nodeId) ?? [];
    this.byNode.delete(nodeId);
    return { tasks, removed: [] };
  }

  stop(): void {
    this.cancelTimer?.();
    this.cancelTimer = undefined;
  }

  private mayWait({ id, stack, desired }: Assignment): boolean {
    if (!this.stacks.has(stack) || desired === 'shutdown') return false;
    const task = this.state.tasks.get(id);
    return !task?.replaces && !task?.retry;
  }

  private watch(): void {
    if (this.state.postponed.size > 0) {
      this.cancelTimer ??= this.clock.after(NEWS_EVERY_MS, () => {
        this.cancelTimer = undefined;
        this.events.newsDue();
        // After a commit that failed, no other may follow.
        this.watch();
      });
    } else if (this.stacks.size > 0) {
      this.stop();
      this.stacks.clear();
      this.events.newsDue();
      for (const nodeId of this.byNode.keys()) this.events.complete(nodeId);
    }
  }
}
