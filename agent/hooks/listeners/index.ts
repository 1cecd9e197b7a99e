import type { Listeners } from '../../../shared/model/listeners.ts';
import type { Assignment, TaskReport } from '../../../shared/model/task.ts';
import type { ContainerView } from '../../docker/engine.ts';
import type { TaskHook } from '../task-hook.ts';
import { ContainerSockets } from './sockets.ts';
import { ListenerWatch, type Run, type WatchParts } from './watch.ts';

const NONE: Listeners = { ports: [] };

type SocketsOf = (pid: number, containerId: string) => Run['sockets'];

interface Watched {
  /** The container's id and start time. */
  run: string;
  watch: ListenerWatch;
  /** What the container listened on when it was last up. */
  listening: Listeners | undefined;
}

/**
 * The task hook that reports what each container listens on. A task with no health check is not up until it listens on
 * the ports that are expected of it: those of its own last run, or else those that the manager names.
 */
export class ListenerHook implements TaskHook {
  private readonly parts: WatchParts;
  private readonly socketsOf: SocketsOf;
  private readonly openedAtMs: number;
  /** By task id. */
  private readonly tasks = new Map<string, Watched>();

  constructor(parts: WatchParts, socketsOf: SocketsOf) {
    this.parts = parts;
    this.socketsOf = socketsOf;
    this.openedAtMs = parts.clock.monotonicMs();
  }

  assigned(tasks: Assignment[]): void {
    const ids = new Set(tasks.map(({ id }) => id));
    for (const [id, { watch }] of this.tasks) {
      if (ids.has(id)) continue;
      watch.stop();
      this.tasks.delete(id);
    }
  }

  /** Holds back the first report of each run that is up, until its sockets have been read. */
  amend(report: TaskReport, task: Assignment, container: ContainerView | undefined): TaskReport | undefined {
    let watched = this.tasks.get(task.id);
    if (!report.up || !container?.pid || task.container.networkMode === 'none') {
      if (task.desired === 'shutdown' || container?.status === 'exited') watched?.watch.stop();
      return watched ? { ...report, listening: watched.listening } : report;
    }
    const run = `${container.id} ${container.startedAt}`;
    if (watched?.run !== run) {
      watched?.watch.stop();
      const listening = watched?.listening;
      const expected = (container.health === undefined && (listening ?? task.expectedListeners)) || NONE;
      const watch = new ListenerWatch(this.parts, {
        ...this.timesOf(container),
        taskId: task.id,
        sockets: this.socketsOf(container.pid, container.id),
        sharesNamespace: sharesNamespace(task),
        declared: new Set([...(task.declaredPorts ?? []), ...(report.details?.exposed ?? [])]),
        expected,
      });
      watched = { run, watch, listening };
      this.tasks.set(task.id, watched);
    }
    const { hasLooked, waitReason, seen, mayYetListen } = watched.watch;
    if (!hasLooked) return undefined;
    // The manager never moves a task's state back, so one that restarts in place stays `running`.
    if (waitReason)
      return { ...report, state: 'starting', up: false, reason: waitReason, listening: watched.listening };
    watched.listening = seen ?? watched.listening;
    const awaitsListener = (mayYetListen && container.health === undefined && !sharesNamespace(task)) || undefined;
    return { ...report, listening: watched.listening, awaitsListener };
  }

  async stop(): Promise<void> {
    this.assigned([]);
  }

  private timesOf({ startedAt = '' }: ContainerView): Pick<Run, 'ageMs' | 'isAdopted'> {
    const { clock } = this.parts;
    const ageMs = Math.max(clock.nowMs() - Date.parse(startedAt), 0) || 0;
    return { ageMs, isAdopted: ageMs > clock.monotonicMs() - this.openedAtMs };
  }
}

function sharesNamespace({ container: { networkMode = '', shares } }: Assignment): boolean {
  return networkMode === 'host' || networkMode.startsWith('container:') || shares?.network !== undefined;
}

export async function openListeners(context: WatchParts): Promise<TaskHook> {
  return new ListenerHook(context, (pid, containerId) => new ContainerSockets(`/proc/${pid}`, containerId));
}
