import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { TaskFiles } from '../../../agent/reconciler/task-files.ts';
import { folderState } from '../../../agent/util/saved-state.ts';
import { systemClock } from '../../../shared/util/clock.ts';
import { quiet, tempDir } from '../../manager/running.ts';
import { task } from '../support/builders.ts';

const open = (folder) => TaskFiles.open({ state: folderState(folder), clock: systemClock, log: quiet });
const textIn = (folder) =>
  readdirSync(folder)
    .map((name) => readFileSync(join(folder, name), 'utf8'))
    .join();
const setOf = (...tasks) => ({ tasks: new Map(tasks.map((each) => [each.id, each])), keep: new Set() });

test("a task's values are for the agent's user only, and go with the task", async () => {
  const folder = tempDir();
  const files = await open(folder);
  files.save(setOf({ ...task('a', { environment: { A: 'hunter2' } }), irreplaceable: true }), new Map());
  await files.close();
  expect([textIn(folder), statSync(join(folder, 'assignments.json')).mode & 0o777]).toEqual([
    expect.stringContaining('hunter2'),
    0o600,
  ]);
  files.save(setOf(), new Map());
  await files.close();
  expect(textIn(folder)).not.toContain('hunter2');
});

test("a task's values are removed from an unfinished write, a damaged file and an old reason", async () => {
  const folder = tempDir();
  for (const name of ['assignments.json', 'assignments.json.new']) writeFileSync(join(folder, name), '{"A":"hunter2');
  const outcome = { state: 'rejected', reason: 'executable "app hunter2" not found in the image' };
  const tasks = [{ id: 'a', started: false, ran: false, restarts: 0, attempts: 0, outcome }];
  writeFileSync(join(folder, 'tasks.json'), JSON.stringify({ tasks }));
  const files = await open(folder);
  files.save(undefined, files.loadedRecords);
  await files.close();
  expect(textIn(folder)).toContain('app ***');
  expect(textIn(folder)).not.toContain('hunter2');
});
