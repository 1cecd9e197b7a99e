import type { LogLine } from '../../shared/protocol/messages.ts';
import type { Clock } from '../../shared/util/clock.ts';
import { EngineError, type LogQuery } from '../docker/engine.ts';
import type { LogSource, Reconciler } from './reconciler.ts';

export type TaskLogs = Pick<Reconciler, 'logSource' | 'until'>;

export interface LogRequest {
  taskId: string;
  follow: boolean;
  tail?: number | undefined;
  sinceMs?: number | undefined;
}

function mayHoldMore(now: LogSource, read: LogSource | undefined): boolean {
  if (!now.session || !now.container) return false;
  const { id, startedAt, status } = now.container;
  const last = read?.container;
  return now.session !== read?.session || id !== last?.id || startedAt !== last.startedAt || status !== last.status;
}

/**
 * Reads a task's log. The engine ends a followed log whenever the container exits, so this resumes after the last line
 * once the container has restarted.
 */
export async function* readTaskLog(
  tasks: TaskLogs,
  { taskId, follow, tail, sinceMs }: LogRequest,
  clock: Clock,
  signal: AbortSignal,
): AsyncGenerator<LogLine[]> {
  const askedAt = new Date(clock.nowMs()).toISOString();
  let query: LogQuery = { follow, tail, after: sinceMs ? new Date(sinceMs).toISOString() : undefined };
  let latest = '';
  let read: LogSource | undefined;
  let source = tasks.logSource(taskId);
  if (!source) throw new Error('the node does not have this task');
  if (!source.session && (!follow || source.isOver))
    throw new Error(source.outage ?? 'the Docker engine has not answered yet');
  while (source && !signal.aborted) {
    if (source.session && source.container && mayHoldMore(source, read)) {
      read = source;
      try {
        for await (const lines of source.session.logs(source.container.id, query, signal)) {
          for (const { time } of lines) if (time > latest) latest = time;
          yield lines;
        }
      } catch (error) {
        if (!follow || !(error instanceof EngineError && error.kind === 'transient')) throw error;
      }
    } else if (source.isOver) return;
    if (!follow) return;
    if (latest) query = { follow, after: latest };
    else if (tail === 0) query = { follow, after: askedAt };
    await tasks.until(() => {
      const now = tasks.logSource(taskId);
      return !now || now.isOver || mayHoldMore(now, read);
    }, signal);
    source = tasks.logSource(taskId);
  }
}
