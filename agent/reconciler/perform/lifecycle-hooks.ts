// Runs a service's `post_start` and `pre_stop` commands inside its container.
import { cleanReason } from '../../../shared/model/reasons.ts';
import type { Assignment } from '../../../shared/model/task.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { formatDuration } from '../../../shared/util/quantity.ts';
import { type ContainerView, DEFAULT_GRACE_MS, type EngineSession } from '../../docker/engine.ts';
import { redact } from '../../docker/redact.ts';

/** A task isn't up until its `post_start` hooks end, so a hook that hangs would otherwise block an update for ever. */
const POST_START_TIMEOUT_MS = 300_000;

/** Runs the hooks in order until one fails. Returns the reason for that failure, or undefined if all succeeded. */
export async function runHooks(
  key: 'post_start' | 'pre_stop',
  { container: spec }: Assignment,
  container: ContainerView,
  engine: EngineSession,
): Promise<string | undefined> {
  const hooks = key === 'post_start' ? spec.settings?.postStart : spec.settings?.preStop;
  const timeoutMs = key === 'post_start' ? POST_START_TIMEOUT_MS : (spec.stopGraceMs ?? DEFAULT_GRACE_MS);
  for (const hook of hooks ?? []) {
    const result = await engine.runHook?.(container.id, hook, timeoutMs).catch((error: unknown) => {
      throw new Error(`its ${key} hook could not be run: ${redact(messageOf(error), spec)}`);
    });
    if (!result) return `its ${key} hook did not end within ${formatDuration(timeoutMs)}`;
    if (result.exitCode === 0) continue;
    const output = redact(result.output, spec);
    return cleanReason(`its ${key} hook failed (exit code ${result.exitCode}${output && `: ${output}`})`, spec);
  }
  return undefined;
}

/** Returns any failure as a reason and never throws, because the container must be stopped regardless. */
export async function runPreStop(
  task: Assignment,
  container: ContainerView,
  engine: EngineSession,
): Promise<string | undefined> {
  if (container.status !== 'running') return undefined;
  return runHooks('pre_stop', task, container, engine).catch(messageOf);
}
