import { setMaxListeners } from 'node:events';
import { isAtLeast } from '../../../shared/protocol/gates.ts';
import { AWAIT_DRAINED, MAX_DRAINING_ADDRESSES } from '../../../shared/protocol/network.ts';
import type { Cancel, Clock } from '../../../shared/util/clock.ts';
import { MultiMap } from '../../core/state/table.ts';
import type { Delta } from '../assignments.ts';
import type { Session } from '../session.ts';

/** How long a stop waits for a node to confirm that it has taken the task out of its rules. */
export const APPLY_TIMEOUT_MS = 5000;
/**
 * How long a task then keeps running, for the requests that were sent to it just before, since many programs drop
 * theirs at SIGTERM. It is cut short only if every node that knew the task reports that none is under way.
 */
export const LINGER_MS = 1000;

/** A task whose stop is being held back. */
export interface DrainingTask {
  taskId: string;
  nodeId: string;
  address: string;
}

/** Tasks whose stops are held back together. */
interface Hold {
  id: string;
  tasks: DrainingTask[];
  /** The nodes that knew the tasks. */
  subscribers: string[];
  /** For each node that has yet to confirm: the sequence number of the network message that it must apply. */
  awaited: Map<string, number>;
  lingerMs: number;
  cancel: Cancel;
}

/**
 * Holds back the stop of a serving task until no node sends it new connections and its requests have had time to end.
 */
export class ConnectionDraining {
  private readonly clock: Clock;
  private readonly release: (tasks: DrainingTask[]) => void;
  private readonly sessions: ReadonlyMap<string, Session>;
  private readonly holds = new Set<Hold>();
  private readonly holdsByAwaited = new MultiMap<Hold>();
  /** How many holds each task is in. */
  private readonly heldByNode = new MultiMap<number>();
  private lastId = 0;

  constructor(clock: Clock, release: (tasks: DrainingTask[]) => void, sessions: ReadonlyMap<string, Session>) {
    this.sessions = sessions;
    this.clock = clock;
    this.release = release;
  }

  /** Holds tasks until the `awaited` nodes have confirmed or timed out, and then for up to `lingerMs`. */
  hold(tasks: DrainingTask[], awaited: Map<string, number>, lingerMs: number): void {
    const cancel = this.clock.after(awaited.size > 0 ? APPLY_TIMEOUT_MS : 0, () => this.linger(hold));
    const hold: Hold = {
      id: String(++this.lastId),
      tasks,
      subscribers: [...awaited.keys()],
      awaited,
      lingerMs,
      cancel,
    };
    this.add(hold);
    for (const nodeId of awaited.keys()) this.holdsByAwaited.move(hold.id, hold, undefined, nodeId);
  }

  /** Also holds tasks until `wait` calls back, for a proxy that learns of their stop later than the nodes do. */
  delay(tasks: DrainingTask[], wait: (done: () => void) => Cancel): void {
    if (tasks.length === 0) return;
    const cancel = wait(() => this.end(hold));
    const hold: Hold = { id: String(++this.lastId), tasks, subscribers: [], awaited: new Map(), lingerMs: 0, cancel };
    this.add(hold);
  }

  /**
   * A full set replaces all earlier messages, even those of an earlier connection, so it is the one to wait for now.
   */
  sentFullSet(nodeId: string, sequence: number): void {
    for (const { awaited } of this.holdsByAwaited.of(nodeId).values()) awaited.set(nodeId, sequence);
  }

  /** Notes that a node has applied the network messages up to `sequence`. */
  applied(nodeId: string, sequence: number): void {
    for (const hold of [...this.holdsByAwaited.of(nodeId).values()]) {
      if (sequence < (hold.awaited.get(nodeId) ?? 0)) continue;
      hold.awaited.delete(nodeId);
      this.holdsByAwaited.move(hold.id, undefined, nodeId, undefined);
      if (hold.awaited.size === 0) this.linger(hold);
    }
  }

  /** A delta without the held tasks. A full set names them in `keep`, so that the agent leaves them as they are. */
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

  private add(hold: Hold): void {
    this.holds.add(hold);
    for (const task of hold.tasks) this.count(task, 1);
  }

  private count({ taskId, nodeId }: DrainingTask, step: 1 | -1): number {
    const count = (this.heldByNode.of(nodeId).get(taskId) ?? 0) + step;
    this.heldByNode.move(taskId, count, nodeId, count > 0 ? nodeId : undefined);
    return count;
  }

  private linger(hold: Hold): void {
    hold.cancel();
    for (const nodeId of hold.awaited.keys()) this.holdsByAwaited.move(hold.id, undefined, nodeId, undefined);
    const asking = new AbortController();
    const cancelTimer = this.clock.after(hold.lingerMs, () => this.end(hold));
    hold.cancel = () => {
      cancelTimer();
      asking.abort();
    };
    void this.isQuiet(hold, asking.signal).then((isQuiet) => isQuiet && !asking.signal.aborted && this.end(hold));
  }

  /**
   * Asks the nodes whether the tasks have no request under way. The answer is no if any node has not confirmed the
   * change, is away, is too old to be asked, or fails.
   */
  private async isQuiet({ tasks, subscribers, awaited, lingerMs }: Hold, signal: AbortSignal): Promise<boolean> {
    if (lingerMs === 0 || awaited.size > 0 || tasks.length > MAX_DRAINING_ADDRESSES) return false;
    const nodeIds = new Set([...subscribers, ...tasks.map(({ nodeId }) => nodeId)]);
    const sessions = [...nodeIds].flatMap((nodeId) => this.sessions.get(nodeId) ?? []);
    if (sessions.length < nodeIds.size || !sessions.every(({ hello }) => isAtLeast(hello.version, AWAIT_DRAINED.since)))
      return false;
    const params = { addresses: tasks.map(({ address }) => address) };
    setMaxListeners(0, signal);
    const asked = sessions.map(({ streams }) => streams.call(AWAIT_DRAINED.name, params, signal).catch(() => false));
    return (await Promise.all(asked)).every((answer) => answer === true);
  }

  private end(hold: Hold): void {
    hold.cancel();
    this.holds.delete(hold);
    this.release(hold.tasks.filter((task) => this.count(task, -1) === 0));
  }
}
