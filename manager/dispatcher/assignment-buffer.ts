import type { Assignment } from '../../shared/model/task.ts';
import type { Cancel, Clock } from '../../shared/util/clock.ts';
import type { State } from '../core/state/state.ts';
import type { Delta } from './assignments.ts';

/** The longest that network deltas are held back for a large deploy. */
const NETWORK_FLUSH_MS = 5000;

export interface AssignmentBufferEvents {
  /** The network deltas that were held back should be sent now. */
  networkDue(): void;
  /** The deploy's last chunk is made, so this node's buffered tasks should be taken and sent. */
  complete(nodeId: string): void;
}

/**
 * Holds back a large deploy's assignments until its last chunk is made. Otherwise each node would get a message for
 * every chunk, and would answer each one with a report.
 */
export class AssignmentBuffer {
  private readonly state: State;
  private readonly postponed: ReadonlySet<string>;
  private readonly clock: Clock;
  private readonly events: AssignmentBufferEvents;
  private readonly byNode = new Map<string, Assignment[]>();
  /** The stacks whose deploys are being buffered. */
  private readonly stacks = new Set<string | undefined>();
  private cancelTimer: Cancel | undefined;

  /** `postponed` is the loop's live set of the services whose chunks are still to come. */
  constructor(state: State, postponed: ReadonlySet<string>, clock: Clock, events: AssignmentBufferEvents) {
    this.state = state;
    this.postponed = postponed;
    this.clock = clock;
    this.events = events;
  }

  /** Whether a large deploy has chunks to come. */
  get isBuffering(): boolean {
    return this.postponed.size > 0;
  }

  /** Buffers the deltas of one commit that may wait, and calls `tell` with the others. */
  add(deltas: Iterable<[nodeId: string, delta: Delta]>, send: (nodeId: string, delta: Delta) => void): void {
    const { state, byNode } = this;
    for (const name of this.postponed) this.stacks.add(state.services.get(name)?.stack);
    for (const [nodeId, delta] of deltas) {
      if (delta.removed.length > 0 || !delta.tasks.every((task) => this.mayWait(task))) send(nodeId, delta);
      else byNode.set(nodeId, [...(byNode.get(nodeId) ?? []), ...delta.tasks]);
    }
    this.releaseOrWait();
  }

  /** Removes and returns the assignments that are buffered for a node. */
  take(nodeId: string): Delta {
    const tasks = this.byNode.get(nodeId) ?? [];
    this.byNode.delete(nodeId);
    return { tasks, removed: [] };
  }

  stop(): void {
    this.cancelTimer?.();
    this.cancelTimer = undefined;
  }

  /** Only new tasks of the large deploy wait. A stop, a replacement or a retry is urgent. */
  private mayWait({ id, stack, desired }: Assignment): boolean {
    if (!this.stacks.has(stack) || desired === 'shutdown') return false;
    const task = this.state.tasks.get(id);
    return !task?.replaces && !task?.retry;
  }

  /** Keeps a timer running while chunks are left, and releases everything after the last. */
  private releaseOrWait(): void {
    if (this.isBuffering) {
      this.cancelTimer ??= this.clock.after(NETWORK_FLUSH_MS, () => {
        this.cancelTimer = undefined;
        this.events.networkDue();
        // Check again now, since after a failed commit there may be no further call of `add`.
        this.releaseOrWait();
      });
    } else if (this.stacks.size > 0) {
      this.stop();
      this.stacks.clear();
      this.events.networkDue();
      for (const nodeId of this.byNode.keys()) this.events.complete(nodeId);
    }
  }
}
