import { z } from 'zod';

const Outcome = z.object({
  state: z.enum(['complete', 'failed', 'rejected', 'shutdown']),
  exitCode: z.int().optional(),
  reason: z.string().optional(),
});

/** What the engine can't tell a restarted agent about a task. */
const Lasting = z.object({
  /** A container of it has been started. */
  started: z.boolean(),
  /** It has been up. */
  ran: z.boolean(),
  restarts: z.int(),
  /** Restarts that count towards `maxAttempts`. */
  attempts: z.int(),
  outcome: Outcome.optional(),
  /** Its assignment was fenced when it was last seen. */
  fenced: z.boolean().optional(),
  /** The agent set about stopping its last run for want of a manager, so that exit is not the task's own. */
  fencedOff: z.boolean().optional(),
  /** Its last run ended, or is being ended, because a container that it shares with went away. */
  detached: z.boolean().optional(),
  /** The start time of the run whose `post_start` hooks are done. */
  hooked: z.string().optional(),
  /** The start time of the last run that was seen healthy. */
  healthyRun: z.string().optional(),
});

const SavedTasks = z.object({ tasks: z.array(Lasting.extend({ id: z.string() })) });

export type Outcome = z.infer<typeof Outcome>;

export interface Exit {
  /** Left out: the container vanished, or would not start. */
  exitCode?: number | undefined;
  failed: boolean;
  reason: string;
}

export interface TaskMemory extends z.infer<typeof Lasting> {
  crashes: number;
  /** How far the back-off has climbed. */
  backOffs: number;
  /** It has been reported as `starting`, and a state never goes back. */
  begun?: boolean | undefined;
  image?: 'missing' | 'present' | undefined;
  /** The subject of the step that it needs next. */
  awaits?: string | undefined;
  up?: { sinceMs: number; startedAt: string | undefined } | undefined;
  /** Its last exit has been counted, and it starts again at this time. */
  restart?: { atMs: number; exit: Exit; isAttempt: boolean } | undefined;
  /** When the run that started at `startedAt` is stopped, if it has not been healthy by then. */
  allowance?: { startedAt: string | undefined; endsAtMs: number } | undefined;
  /** Why the agent is stopping a container that should run. */
  unhealthy?: string | undefined;
  /** Why the engine refused its last step, until that is judged. */
  refusal?: string | undefined;
  /** This run of the agent saw it running, or set about starting it. */
  live?: boolean | undefined;
  /** The engine went away while it was live, so an exit that is found next is not its fault. */
  interrupted?: boolean | undefined;
  /** A network that its container points to was removed. */
  rejoin?: boolean | undefined;
  /** The `runs` of its loan when it was last started. */
  joined?: string | undefined;
  /** Until then its exit is not judged, since it may have been killed along with another container. */
  doubtedUntilMs?: number | undefined;
  /** What went wrong with the hooks of the run in `hooked`. */
  hookFailure?: string | undefined;
}

export const NEW_TASK: TaskMemory = { started: false, ran: false, restarts: 0, attempts: 0, crashes: 0, backOffs: 0 };

export function encodeMemory(memory: Map<string, TaskMemory>): string {
  const tasks = [...memory]
    .filter(([, { started, outcome, fenced }]) => started || outcome || fenced)
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([id, { started, ran, restarts, attempts, outcome, fenced, fencedOff, detached, hooked, healthyRun }]) => ({
      id,
      started,
      ran,
      restarts,
      attempts,
      outcome,
      fenced,
      fencedOff,
      detached,
      hooked,
      healthyRun,
    }));
  return JSON.stringify({ tasks });
}

export function decodeMemory(text: string): Map<string, TaskMemory> {
  return new Map(SavedTasks.parse(JSON.parse(text)).tasks.map(({ id, ...kept }) => [id, { ...NEW_TASK, ...kept }]));
}
