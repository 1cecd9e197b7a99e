import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { startCluster } from '../support/cluster.ts';
import { eventually } from '../support/eventually.ts';
import { BOX_1, HUB, idle, lab, resetLab } from '../support/lab.ts';
import { containersOf, postgres, sql, startWriter, withImages } from '../support/programs.ts';
import { folderOf, volumesOn } from './volume-support.ts';

const DB = { stack: 'shop', service: 'db' };
const SHOP = {
  services: {
    db: postgres({ volumes: ['data:/var/lib/postgresql/data'], stop_signal: 'SIGINT' }),
    notes: {
      image: BOX_1,
      command: idle('mkdir -p /notes/cache; touch /notes/cache/page; hostname >>/notes/starts'),
      volumes: ['/notes'],
      'x-berth': { snapshot: { method: 'stop', before: 'echo dumped >/notes/dump', exclude: ['cache/'] } },
    },
  },
  volumes: { data: {} },
};

async function rowsOfDb() {
  return new Set((await sql(DB, 'SELECT n FROM numbers')).split('\n').map(Number));
}

async function notes() {
  const [{ host, id }] = await containersOf({ stack: 'shop', service: 'notes' });
  return lab.docker(host, 'exec', id, 'cat', '/notes/dump', '/notes/starts');
}

test('PostgreSQL comes back with every row from before a snapshot: in place, elsewhere, and in a new cluster', async () => {
  await withImages('postgres');
  const cluster = await startCluster({ hosts: ['n1'], managerArgs: ['--node-timeout', '4s'] });
  await cluster.launch('shop', SHOP);
  const [writer] = await Promise.all([startWriter(DB), cluster.join('n2')]);
  const [repository, passwordFile] = [join(cluster.dir, 'repository'), join(cluster.dir, 'password')];
  writeFileSync(passwordFile, '\ufeffcorrect horse\r\n');
  await cluster.berth('snapshot', 'setup', repository, '--password-file', passwordFile);
  await eventually(async () => (await cluster.read('/v1/snapshots')).services.length === 2);

  const [committed, firstStart] = [[...writer.acknowledged], await cluster.berth('exec', 'shop_notes', 'hostname')];
  const run = await cluster.json('snapshot', 'create');
  expect(run.snapshots.map(({ services }) => services)).toEqual([['shop_db'], ['shop_notes'], []]);
  expect(run.snapshots[0].pausedMs).toBeGreaterThan(0);
  await writer.wrote();
  await writer.stop();
  const expectRestored = async () => {
    const rows = await rowsOfDb();
    expect(committed.filter((n) => !rows.has(n))).toEqual([]);
    expect(rows.has(writer.acknowledged.at(-1))).toBe(false);
  };
  expect(await cluster.berth('snapshot', 'ls')).toMatch(new RegExp(`shop_db +${run.id} `));
  expect(await cluster.text('/metrics')).toMatch(/berth_snapshot_age_seconds{stack="shop",service="shop_db"} \d/);

  const restic = (script) =>
    lab.output(HUB, ['sh', '-ec', script], {
      env: { RESTIC_REPOSITORY: repository, RESTIC_PASSWORD_FILE: passwordFile },
    });
  const dump = (file) => `restic --no-cache dump --path /${file} latest ${file}`;
  expect(await restic(`${dump('shop_data.tar')} | tar -xO ./PG_VERSION`)).toBe('15');
  expect(await restic(`${dump('shop_notes-notes.tar')} | tar -t`)).toMatch(/^\.\/?\n\.\/dump\n\.\/starts$/);

  // In place. What the restore replaces is kept.
  const { moves } = await cluster.json('snapshot', 'restore', 'shop_db', '--at', run.id);
  await expectRestored();
  const [kept] = moves[0].kept;
  expect(await cluster.read('/v1/volumes')).toContainEqual(expect.objectContaining({ ...kept, state: 'superseded' }));
  expect(readdirSync(folderOf('n1', kept.name))).toContain('PG_VERSION');

  // On another node, with the first one gone.
  await cluster.agents.n1.kill();
  await lab.output('n1', ['sh', '-c', 'docker ps -q | xargs docker rm -f']);
  await eventually(async () => (await cluster.node('n1')).status === 'down');
  expect(await cluster.run(['snapshot', 'create', 'shop_db'])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('shop_db was not saved: n1 is not answering'),
  });
  expect(await cluster.run(['snapshot', 'restore', 'shop'])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('may still be running there'),
  });
  await cluster.berth('snapshot', 'restore', 'shop', '--force');
  expect(await containersOf(DB)).toMatchObject([{ host: 'n2' }]);
  await expectRestored();
  expect(await notes()).toContain(`dumped\n${firstStart}\n`);
  await eventually(async () => !(await volumesOn('n2')).some((name) => name.startsWith('berth-staging')));

  // Every machine is lost. The newest state is from when the data was on n1, and a new machine takes that name.
  await Promise.all([cluster.manager.kill(), cluster.agents.n2.kill()]);
  await resetLab();
  cluster.manager.dataDir = join(cluster.dir, 'new-manager');
  await cluster.berth('restore', '--repository', repository, '--password-file', passwordFile);
  cluster.manager.start();
  await eventually(() => cluster.berth('restore', '--confirm'));
  for (const name of ['n1', 'n2']) await cluster.berth('node', 'rm', name, '--force');
  await cluster.join('n3', { name: 'n1', dataDir: join(cluster.dir, 'new-n1') });
  await eventually(async () => (await cluster.service('shop_db')).reason?.includes('shop_data'));
  expect(await containersOf(DB)).toEqual([]);
  await cluster.berth('snapshot', 'restore', 'shop');
  await expectRestored();
  expect(await notes()).toContain(`dumped\n${firstStart}\n`);
  expect(await cluster.berth('snapshot', 'check')).toContain('found no errors');
  expect(cluster.manager.log + readFileSync(join(cluster.manager.dataDir, 'manager/state.mdb'))).not.toContain('horse');
}, 300_000);
