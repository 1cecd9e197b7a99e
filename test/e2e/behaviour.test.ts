import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT } from '../../scripts/checkout.ts';
import { dockerCompose } from '../../scripts/docker-compose.ts';
import { startCluster } from '../support/cluster.ts';
import { eventually } from '../support/eventually.ts';
import { BOX_1, lab, SERVE } from '../support/lab.ts';
import { AFTER_EXIT, AFTER_REMOVAL, AFTER_START, AFTER_UPDATE, HABITS, type Habit } from './behaviour/habits.ts';
import { FILES, notes, PROJECTS } from './behaviour/projects.ts';
import { Runner } from './behaviour/runner.ts';

const compose = await dockerCompose();

// Berth has two nodes, so that what a project counts on can be lost by spreading it.
const [ours, theirs] = [new Runner(['n1', 'n3']), new Runner(['n2'])];

async function wrongAnswers(runner: Runner, habits: Habit[]): Promise<Map<Habit, string>> {
  const who = runner === ours ? 'Berth' : 'Compose';
  const answers = await runner.ask(habits);
  const wrong = new Map();
  for (const [index, habit] of habits.entries()) {
    const right = ((runner === ours && habit.difference) || habit).answer;
    if (answers[index] !== right) wrong.set(habit, `${habit.name}: ${who} answers "${answers[index]}", not "${right}"`);
  }
  return wrong;
}

/** Waits for the slowest answers, and then asks all again, so that none is right only because it was asked early. */
async function expectAnswers(runner: Runner, habits: Habit[]) {
  let wrong = await wrongAnswers(runner, habits);
  const areAllRight = async () => {
    wrong = await wrongAnswers(runner, [...wrong.keys()]);
    if (wrong.size === 0) wrong = await wrongAnswers(runner, habits);
    return wrong.size === 0;
  };
  // The rows that stay wrong fail the test at its end, so that one run shows them all.
  await eventually(areAllRight, { intervalMs: 1000, timeoutMs: 60_000 }).catch((error) => {
    if (wrong.size === 0) throw error;
  });
  expect.soft([...wrong.values()]).toEqual([]);
}

test('docs/moving.md gives the gain of each difference', () => {
  const page = readFileSync(join(ROOT, 'docs/moving.md'), 'utf8');
  const gains = HABITS.flatMap(({ difference }) => difference?.gain ?? []);
  expect(gains.filter((gain) => !page.includes(gain))).toEqual([]);
});

test('projects behave under Berth as under Docker Compose', { timeout: 360_000 }, async () => {
  const cluster = await startCluster({ hosts: ours.hosts, managerArgs: ['--node-timeout', '60s'] });
  const fileOf = (name, content) => {
    const file = cluster.composeFile(name, content);
    for (const [path, text] of Object.entries(FILES)) writeFileSync(join(file, '..', path), text);
    return file;
  };
  const underCompose = (file, ...args) => lab.output('n2', [...compose, '-f', file, ...args]);
  const up = (file) => underCompose(file, 'up', '--detach', '--quiet-pull');
  const deploy = (file) => cluster.berth('deploy', '--detach', '-f', file);
  const expectOfBoth = (habits) => Promise.all([ours, theirs].map((runner) => expectAnswers(runner, habits)));
  const tellBoth = (commands) => {
    const all = Object.entries(commands).map(([where, question]) => ({ where, question }));
    return Promise.all([ours, theirs].map((runner) => runner.ask(all)));
  };

  await Promise.all([
    cluster.berth('network', 'create', 'proxy'),
    lab.docker('n2', 'network', 'create', 'proxy'),
    ...lab.hosts.map((host) => lab.docker(host, 'run', '--detach', '--publish', '8099:80', BOX_1, ...SERVE)),
  ]);
  const files = Object.fromEntries(Object.entries(PROJECTS).map(([name, content]) => [name, fileOf(name, content)]));
  for (const [name, file] of Object.entries(files)) {
    const started = name === 'late' ? expect(up(file)).rejects.toThrow('is unhealthy') : up(file);
    await Promise.all([deploy(file), started]);
  }
  await expectOfBoth(AFTER_START);

  await tellBoth({
    'notes/db': 'echo kept | tee /data/mark /anonymous/mark /scratch/mark; kill 1',
    'notes/unset': 'kill 1',
    'notes/once': 'kill 1',
    'notes/sick': 'touch /tmp/sick',
  });
  await expectOfBoth(AFTER_EXIT);

  fileOf('notes', notes(2));
  await Promise.all([deploy(files.notes), up(files.notes)]);
  await expectOfBoth(AFTER_UPDATE);

  await Promise.all([cluster.berth('rm', 'notes'), underCompose(files.notes, 'down', '--remove-orphans')]);
  const alone = fileOf('notes', { ...notes(2), services: { db: notes(2).services.db } });
  await Promise.all([deploy(alone), up(alone)]);
  await expectOfBoth(AFTER_REMOVAL);
});
