import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { berthCommand } from '../../scripts/checkout.ts';
import { startCluster } from '../support/cluster.ts';
import { untilPasses } from '../support/eventually.ts';
import { BOX_1, idle, lab } from '../support/lab.ts';

test('uninstall names the database that it stops, and the commands that it prints bring that back with its data', async () => {
  const cluster = await startCluster({ hosts: [] });
  const up = cluster.daemon({ host: 'n1', name: 'lone', args: ['up', '--name', 'nas'] });
  const env = { BERTH_DATA_DIR: up.dataDir };
  const berth = (...args) => lab.run('n1', berthCommand(args), { env, cwd: cluster.dir });
  await untilPasses(() => expect(up.log).toContain('Berth is up'));
  const db = { image: BOX_1, command: idle('true'), volumes: ['data:/named', '/anonymous'] };
  const file = cluster.composeFile('shop', { services: { db }, volumes: { data: {} } });
  expect(await berth('deploy', '-f', file)).toMatchObject({ code: 0 });
  await berth('exec', '--no-interactive', 'shop_db', 'sh', '-c', 'echo one > /named/row; echo two > /anonymous/row');
  const notes = join(up.dataDir, 'agent', 'resolvers', 'notes');
  mkdirSync(notes, { recursive: true });
  writeFileSync(join(notes, 'mine'), 'mine');
  await up.stop();
  const { clusterId } = JSON.parse(readFileSync(join(up.dataDir, 'agent', 'identity.json'), 'utf8'));
  const labels = ['--label=berth.staging=standby', `--label=berth.staging-owner=${clusterId}/nas`];
  await lab.docker('n1', 'volume', 'create', ...labels, 'berth-staging-copy');

  const named = /This stops:\n {2}- shop_db: the container shop_db\.1\.\w+, with its data in .*the volume shop_data/;
  expect(await berth('uninstall')).toMatchObject({ code: 2, stderr: expect.stringMatching(named) });
  expect(await lab.docker('n1', 'ps')).toContain('shop_db');
  const { code, stdout, stderr } = await berth('uninstall', '--yes');
  expect([code, stderr]).toEqual([0, expect.stringMatching(named)]);
  expect(await lab.docker('n1', 'ps', '--all', '--quiet')).toBe('');
  expect(stdout).toContain('stays in the volume berth-staging-copy');
  expect(await lab.docker('n1', 'volume', 'ls')).toContain('berth-staging-copy');
  expect(readFileSync(join(notes, 'mine'), 'utf8')).toBe('mine');
  expect(readdirSync(join(up.dataDir, 'agent')).sort()).toEqual(['anonymous-volumes.json', 'resolvers']);
  expect(readdirSync(up.dataDir)).not.toContain('manager');

  expect(stdout).toContain(`  sudo berth up --data-dir ${up.dataDir}\n`);
  for (const [, copy] of stdout.matchAll(/^ {2}sudo (cp .*)$/gm)) await lab.output('n1', ['sh', '-c', copy]);
  up.start();
  const rows = () => berth('exec', '--no-interactive', 'shop_db', 'cat', '/named/row', '/anonymous/row');
  await untilPasses(async () => expect(await rows()).toMatchObject({ stdout: 'one\ntwo\n' }));
});
