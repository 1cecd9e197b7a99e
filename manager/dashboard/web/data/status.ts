// The label and colour that sum up a node, a service or a task.
import type { Condition, OverviewNode, OverviewService, OverviewTask } from '../../../../shared/api/overview.ts';

export type Tone = 'good' | 'busy' | 'warn' | 'bad' | 'idle';

export interface Status {
  tone: Tone;
  label: string;
}

export const CONDITION_TONES: Record<Condition, Tone> = {
  running: 'good',
  starting: 'busy',
  waiting: 'busy',
  pending: 'warn',
  failing: 'bad',
  unknown: 'warn',
  stopping: 'idle',
  complete: 'idle',
};

export function needsAttention({ tone }: Status): boolean {
  return tone === 'warn' || tone === 'bad';
}

export function countConditions(tasks: Iterable<OverviewTask>): [Condition, number][] {
  const counts = new Map((Object.keys(CONDITION_TONES) as Condition[]).map((condition) => [condition, 0]));
  for (const { condition } of tasks) counts.set(condition, (counts.get(condition) ?? 0) + 1);
  return [...counts].filter(([, count]) => count > 0);
}

export function nodeStatus({
  status,
  connected,
  engineError,
  hasBrokenPath,
  availability,
  tasks,
}: OverviewNode): Status {
  const also = { active: '', drain: ', drained', pause: ', paused' }[availability];
  if (status === 'down') return { tone: 'bad', label: `down${also}` };
  if (!connected) return { tone: 'warn', label: `not answering${also}` };
  if (engineError !== null) return { tone: 'bad', label: `no Docker${also}` };
  if (hasBrokenPath) return { tone: 'warn', label: `broken path${also}` };
  if (availability === 'drain')
    return tasks > 0 ? { tone: 'busy', label: 'draining' } : { tone: 'idle', label: 'drained' };
  return availability === 'pause' ? { tone: 'idle', label: 'paused' } : { tone: 'good', label: 'ready' };
}

const UNDER_WAY = { update: 'updating', rollback: 'rolling back', rebalance: 'rebalancing' };

/** The first case that applies wins: a stop, an unfinished update, then trouble with tasks, then the normal states. */
export function serviceStatus(
  { update, job, desired, running, stopped, replicas }: OverviewService,
  tasks: OverviewTask[],
): Status {
  const has = (condition: Condition): boolean => tasks.some((task) => task.condition === condition);
  if (stopped || replicas === 0)
    return has('stopping') || has('running') ? { tone: 'busy', label: 'stopping' } : { tone: 'idle', label: 'stopped' };
  if (update?.state === 'paused') return { tone: 'bad', label: `${update.kind} paused` };
  if (update?.state === 'blocked') return { tone: 'warn', label: `${update.kind} blocked` };
  if (update?.state === 'running') return { tone: 'busy', label: UNDER_WAY[update.kind] };
  if (has('failing')) return { tone: 'bad', label: 'failing' };
  if (has('pending')) return { tone: 'warn', label: 'pending' };
  if (has('starting') || has('waiting')) return { tone: 'busy', label: 'starting' };
  if (has('unknown') && running < desired) return { tone: 'warn', label: 'unknown' };
  if (running > 0) return { tone: job ? 'busy' : 'good', label: 'running' };
  if (job?.lastResult === 'failed') return { tone: 'bad', label: 'failed' };
  if (job?.schedule) return { tone: 'idle', label: 'scheduled' };
  if (has('complete')) return { tone: 'idle', label: 'complete' };
  return job || has('stopping') ? { tone: 'busy', label: 'starting' } : { tone: 'warn', label: 'no node' };
}
