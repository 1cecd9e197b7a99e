import { createRequire } from 'node:module';
import type { Cancel } from './clock.ts';

/** A timer knows nothing of a clock that is set meanwhile. */
const LOOK_EVERY_MS = 60_000;

/** Not imported: most daemons are given no pattern. */
function library(): typeof import('node-cron') {
  return createRequire(import.meta.url)('node-cron');
}

export function isPattern(text: string): boolean {
  return library().validate(text);
}

/**
 * Calls `tick` by a cron pattern, and once for all the times that were missed. The library's own runner goes through each
 * of those, which holds the process for hours when a clock is set from 1970, and never runs again when one is set back.
 */
export function onSchedule(pattern: string, tick: () => void, timezone?: string): Cancel {
  const times = library().createTask(pattern, () => undefined, { timezone });
  let dueMs = Infinity;
  let timer: NodeJS.Timeout;
  const look = (): void => {
    const isDue = Date.now() >= dueMs;
    const nextMs = times.getNextRuns(1)[0]?.getTime() ?? Infinity;
    dueMs = isDue ? nextMs : Math.min(dueMs, nextMs);
    timer = setTimeout(look, Math.max(1, Math.min(dueMs - Date.now(), LOOK_EVERY_MS)));
    if (isDue) tick();
  };
  look();
  return () => {
    clearTimeout(timer);
    void times.destroy();
  };
}
