import type { Hook } from '../../shared/model/settings.ts';
import type { Clock } from '../../shared/util/clock.ts';
import type { DockerApi } from './api.ts';
import type { HookResult } from './engine.ts';
import { execIn } from './exec.ts';

/** Far more than a reason shows, so that no secret is cut in two before it is hidden. */
const MAX_KEPT_BYTES = 64 * 1024;

export async function runHook(
  parts: { api: DockerApi; clock: Clock },
  containerId: string,
  hook: Hook,
  timeoutMs: number,
): Promise<HookResult | undefined> {
  const deadline = new AbortController();
  const cancel = parts.clock.after(timeoutMs, () => deadline.abort());
  try {
    const environment = Object.entries(hook.environment ?? {}).map(([key, value]) => `${key}=${value}`);
    const running = await execIn(parts, containerId, { ...hook, environment }, deadline.signal);
    let kept = Buffer.alloc(0);
    for await (const { bytes } of running.output) if (kept.length < MAX_KEPT_BYTES) kept = Buffer.concat([kept, bytes]);
    return { exitCode: await running.exitCode(), output: kept.toString() };
  } catch (error) {
    if (deadline.signal.aborted) return undefined;
    throw error;
  } finally {
    cancel();
  }
}
