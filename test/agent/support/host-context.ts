import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { folderState } from '../../../agent/util/saved-state.ts';
import { systemClock } from '../../../shared/util/clock.ts';

/** The context that a task hook is opened with, in a folder of the test's own. */
export function hostContext(config) {
  const folder = mkdtempSync(join(tmpdir(), 'berth-'));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  const logged = [];
  const note = (_fields, message) => logged.push(message);
  const log = { debug: note, info: note, warn: note, error: note };
  return { folder, state: folderState(folder), clock: systemClock, log, logged, config, factsChanged() {} };
}

/** A disk on which the agent dies at write number `count`, just before that write completes. */
export function dyingAt(state, count) {
  let writes = 0;
  const unlessDead =
    (change) =>
    async (...args) => {
      if (++writes >= count) throw new Error('killed');
      await change(...args);
    };
  return { ...state, write: unlessDead(state.write), remove: unlessDead(state.remove) };
}
