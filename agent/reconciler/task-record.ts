// What the agent knows about a task that the engine can't tell it, and how that is saved in tasks.json.
import { z } from 'zod';

const Outcome = z.object({
  state: z.enum(['complete', 'failed', 'rejected', 'shutdown']),
  exitCode: z.int().optional(),
  reason: z.string().optional(),
});

/** The fields of a TaskRecord that survive an agent restart. Their names are the format of tasks.json. */
const SavedRecord = z.object({
  /** The task's container has been started at least once. */
  started: z.boolean(),
  /** The task has been up at least once. */
  ran: z.boolean(),
  restarts: z.int(),
  /** Restarts that count towards `maxAttempts`. */
  attempts: z.int(),
  outcome: Outcome.optional(),
  /** The task's assignment was fenced (`on_disconnect: stop`) when the agent last saw it. */
  fenced: z.boolean().optional(),
  /** The agent began to stop the last run because no manager answered, so that exit isn't the task's fault. */
  fencedOff: z.boolean().optional(),
  /** The last run ended, or is being stopped, because a container whose namespaces it shares went away. */
  detached: z.boolean().optional(),
  /** The start time of the run whose `post_start` hooks have finished. */
  hooked: z.string().optional(),
  /** The start time of the last run that was seen healthy. */
  healthyRun: z.string().optional(),
});

const SavedTasks = z.object({ tasks: z.array(SavedRecord.extend({ id: z.string() })) });

export type Outcome = z.infer<typeof Outcome>;

export interface Exit {
  /** Undefined if the container vanished or could not be started. */
  exitCode?: number | undefined;
  failed: boolean;
  reason: string;
}

/** The agent's own record of one task: its restart counts, its outcome, and what it is waiting for. */
export interface TaskRecord extends z.infer<typeof SavedRecord> {
  crashes: number;
  /** The number of restarts in a row, which sets the length of the next back-off. */
  backOffs: number;
  /** The task has been reported as `starting`, so it must never be reported as `assigned` again. */
  begun?: boolean | undefined;
  image?: 'missing' | 'present' | undefined;
  /** The subject of the step that the task needs next. That step's result updates this record. */
  awaits?: string | undefined;
  up?: { sinceMs: number; startedAt: string | undefined } | undefined;
  /** Set once the last exit has been counted. The container starts again at `atMs`. */
  restart?: { atMs: number; exit: Exit; isAttempt: boolean } | undefined;
  /** The run that began at `startedAt` is stopped at `endsAtMs` unless it has become healthy. */
  allowance?: { startedAt: string | undefined; endsAtMs: number } | undefined;
  /** Why the agent is stopping a container that should run. */
  unhealthy?: string | undefined;
  /** Why the engine or a task hook refused the task's last step. The next decision clears it. */
  refusal?: string | undefined;
  /** This agent process has seen the container running, or has begun to start it. */
  live?: boolean | undefined;
  /** The engine went away while the task was live, so the next exit that is found isn't the task's fault. */
  interrupted?: boolean | undefined;
  /** A network that the container refers to was removed, so the container has to be connected again. */
  rejoin?: boolean | undefined;
  /** The `generation` of the task's shared namespaces when its container was last started. */
  startedIn?: string | undefined;
  /** The exit isn't judged before this time, because the container may have been killed along with another. */
  exitPendingUntilMs?: number | undefined;
  /** Why the `post_start` hooks of the run in `hooked` failed. */
  hookFailure?: string | undefined;
}

export const NEW_TASK: TaskRecord = { started: false, ran: false, restarts: 0, attempts: 0, crashes: 0, backOffs: 0 };

export function encodeRecords(records: Map<string, TaskRecord>): string {
  const tasks = [...records]
    .filter(([, { started, outcome, fenced }]) => started || outcome || fenced)
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([id, { started, ran, restarts, attempts, outcome, fenced, fencedOff, detached, hooked, healthyRun }]) => {
      return { id, started, ran, restarts, attempts, outcome, fenced, fencedOff, detached, hooked, healthyRun };
    });
  return JSON.stringify({ tasks });
}

export function decodeRecords(text: string): Map<string, TaskRecord> {
  return new Map(SavedTasks.parse(JSON.parse(text)).tasks.map(({ id, ...kept }) => [id, { ...NEW_TASK, ...kept }]));
}
