import type { Cancel, Clock } from '../../../shared/clock.ts';
import { Groups } from '../../state/table.ts';
import type { Delta } from '../assignments.ts';

/** A node that has not answered by then holds up no update. */
export const APPLY_TIMEOUT_MS = 5000;
/** For the requests that were sent to a task just before it left the rules. Many programs drop theirs at SIGTERM. */
export const LINGER_MS = 1000;

export interface Leaver {
  taskId: string;
  nodeId: string;
}

interface Hold {
  id: string;
  leavers: Leaver[];
  /** By node: the message that it has to have applied. */
  awaited: Map<string, number>;
  lingerMs: number;
  cancel: Cancel;
}

/** Tasks that were serving and are to stop, whose agents are not told so until no node sends them new connections. */
export class Departures {
  private readonly clock: Clock;
  private readonly release: (leavers: Leaver[]) => void;
  private readonly holds = new Set<Hold>();
  private readonly holdsByAwaited = new Groups<Hold>();
  private readonly heldByNode = new Groups<true>();
  private lastId = 0;

  constructor(clock: Clock, release: (leavers: Leaver[]) => void) {
    this.clock = clock;
    this.release = release;
  }

  hold(leavers: Leaver[], awaited: Map<string, number>, lingerMs: number): void {
    const cancel = this.clock.after(awaited.size > 0 ? APPLY_TIMEOUT_MS : 0, () => this.linger(hold));
    const hold: Hold = { id: String(++this.lastId), leavers, awaited, lingerMs, cancel };
    this.holds.add(hold);
    for (const { taskId, nodeId } of leavers) this.heldByNode.move(taskId, true, undefined, nodeId);
    for (const nodeId of awaited.keys()) this.holdsByAwaited.move(hold.id, hold, undefined, nodeId);
  }

  /** A full set stands for every message before it, on whichever connection. */
  sentFullSet(nodeId: string, sequence: number): void {
    for (const { awaited } of this.holdsByAwaited.of(nodeId).values()) awaited.set(nodeId, sequence);
  }

  applied(nodeId: string, sequence: number): void {
    for (const hold of [...this.holdsByAwaited.of(nodeId).values()]) {
      if (sequence < (hold.awaited.get(nodeId) ?? 0)) continue;
      hold.awaited.delete(nodeId);
      this.holdsByAwaited.move(hold.id, undefined, nodeId, undefined);
      if (hold.awaited.size === 0) this.linger(hold);
    }
  }

  /** Without the held tasks. A full set names them as `keep`, which leaves them as they are. */
  withhold(nodeId: string, delta: Delta, isFull: boolean): Delta {
    const held = this.heldByNode.of(nodeId);
    if (held.size === 0) return delta;
    const [tasks, removed] = [
      delta.tasks.filter(({ id }) => !held.has(id)),
      delta.removed.filter((id) => !held.has(id)),
    ];
    return isFull ? { tasks, removed, keep: [...held.keys()] } : { tasks, removed };
  }

  stop(): void {
    for (const hold of this.holds) hold.cancel();
  }

  private linger(hold: Hold): void {
    hold.cancel();
    for (const nodeId of hold.awaited.keys()) this.holdsByAwaited.move(hold.id, undefined, nodeId, undefined);
    hold.cancel = this.clock.after(hold.lingerMs, () => {
      this.holds.delete(hold);
      for (const { taskId, nodeId } of hold.leavers) this.heldByNode.move(taskId, undefined, nodeId, undefined);
      this.release(hold.leavers);
    });
  }
}
