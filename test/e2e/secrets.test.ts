import { randomBytes } from 'node:crypto';
import { chmodSync, existsSync, mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { sharedCluster } from '../support/cluster.ts';
import { eventually, untilPasses } from '../support/eventually.ts';
import { BOX_1, idle, inspect, lab } from '../support/lab.ts';
import { pinnedTo } from '../support/stacks.ts';

const cluster = sharedCluster({ hosts: ['n1', 'n2'], managerArgs: ['--node-timeout', '60s'] });

const box = (keys, deploy = {}) => ({
  image: BOX_1,
  command: idle(),
  deploy: { update_config: { monitor: '1ms' }, rollback_config: { monitor: '1ms' }, ...deploy },
  ...keys,
});
const inside = (task, script) => lab.docker(task.node, 'exec', task.containerId, 'sh', '-c', script);
const named = (tasks, service) => tasks.find((task) => task.service === service);
const secretsOn = (host) => lab.output(host, ['sh', '-c', 'find /run -path "/run/berth-secrets.*" -type f']);

function write(stack, name, content, mode = 0o644) {
  const path = join(cluster.dir, 'stacks', stack, name);
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content);
  chmodSync(path, mode);
  return path;
}

/** A text, and what base64 makes of it at each of the three offsets. */
function spellings(text) {
  return [text, ...[0, 1, 2].map((skip) => Buffer.from(text.slice(skip)).toString('base64').slice(0, -4))];
}

function filesUnder(folder) {
  const paths = readdirSync(folder, { recursive: true }).map((name) => join(folder, name));
  return paths.filter((path) => statSync(path, { throwIfNoEntry: false })?.isFile());
}

test('secrets are mounted as asked, roll only their users, roll back, and lie nowhere but in memory', async () => {
  const [first, second, external] = ['first', 'second', 'external'].map(
    (word) => word + randomBytes(12).toString('hex'),
  );
  const binary = randomBytes(300);
  write('demo', 'key', first);
  write('demo', 'certs/ca.der', binary);
  await cluster.berth('secret', 'create', 'token', write('demo', 'token', external));
  const secrets = [{ source: 'key', uid: '1000', gid: '1001', mode: '0400' }, 'token', 'certs'];
  const file = {
    services: {
      app: box({ secrets, configs: ['dsn'], read_only: true }, pinnedTo('n1')),
      other: box({ configs: [{ source: 'site', target: '/etc/site' }] }, pinnedTo('n2')),
    },
    secrets: { key: { file: './key' }, token: { external: true }, certs: { file: './certs' } },
    configs: {
      site: { content: 'hello' },
      dsn: { content: '{{ secret "key" }}@{{.Node.Hostname}}', template_driver: 'golang' },
    },
  };
  const before = await cluster.launch('demo', file);
  const app = named(before, 'demo_app');
  expect(await inside(app, 'cd /run/secrets; stat -c "%u:%g %a" key token; stat -f -c %T key /dsn')).toBe(
    '1000:1001 400\n0:0 444\ntmpfs\ntmpfs',
  );
  expect(await inside(app, 'cat /run/secrets/key /run/secrets/token /dsn')).toBe(`${first}${external}${first}@n1`);
  expect(Buffer.from(await inside(app, 'base64 /run/secrets/certs/ca.der'), 'base64')).toEqual(binary);
  await expect(inside(app, 'echo >/run/secrets/token')).rejects.toThrow(/Read-only/);
  expect(await inside(named(before, 'demo_other'), 'cat /etc/site')).toBe('hello');

  const details = await inspect(app);
  const { Source } = details.Mounts.find(({ Destination }) => Destination === '/run/secrets/token');
  const asNobody = await lab.run('n1', ['setpriv', '--reuid=65534', '--regid=65534', '--clear-groups', 'cat', Source]);
  expect(asNobody.stderr).toMatch(/Permission denied/);
  expect(await secretsOn('n2')).toBe('');

  write('demo', 'key', second);
  const plan = await cluster.json('plan', '-f', cluster.composeFile('demo', file), 'demo');
  expect(plan.services.map(({ changes }) => changes)).toEqual([[{ field: 'secrets.key' }], []]);
  const after = await cluster.deploy('demo', file);
  expect(named(after, 'demo_other').containerId).toBe(named(before, 'demo_other').containerId);
  expect(await inside(named(after, 'demo_app'), 'cat /run/secrets/key')).toBe(second);
  expect(await secretsOn('n1')).not.toContain(app.id);

  await cluster.berth('rollback', 'demo');
  expect(await inside(named(await cluster.ps('demo'), 'demo_app'), 'cat /run/secrets/key')).toBe(first);
  const refusal = await cluster.run(['secret', 'rm', 'token']);
  expect(refusal).toMatchObject({ code: 1, stderr: expect.stringContaining('is used by demo_app') });

  const daemons = [cluster.manager, ...Object.values(cluster.agents)];
  const told = await Promise.all([
    cluster.json('history', 'demo'),
    cluster.json('secret', 'ls'),
    cluster.berth('events'),
  ]);
  const stored = daemons.flatMap(({ dataDir }) => filesUnder(dataDir));
  expect(stored.some((path) => readFileSync(path, 'latin1').includes('demo_app'))).toBe(true);
  const everything = [
    JSON.stringify([plan, told, details]),
    ...daemons.map(({ log }) => log),
    ...[...stored, ...filesUnder(lab.path('n1', 'docker', 'containers'))].map((path) => readFileSync(path, 'latin1')),
  ].join();
  expect([first, second, external].flatMap(spellings).filter((text) => everything.includes(text))).toEqual([]);

  await cluster.berth('rm', 'demo');
  expect(await secretsOn('n1')).toBe('');
  expect(filesUnder(join(cluster.agents.n2.dataDir, 'agent', 'files'))).toEqual([]);
});

test('after a reboot with no manager, a task with configs comes back and one with secrets waits', async () => {
  write('boot', 'key', 'opens');
  const tasks = await cluster.launch('boot', {
    services: { db: box({ secrets: ['key'] }, pinnedTo('n1')), web: box({ configs: ['site'] }, pinnedTo('n1')) },
    secrets: { key: { file: './key' } },
    configs: { site: { content: 'hello' } },
  });
  const [db, web] = [named(tasks, 'boot_db'), named(tasks, 'boot_web')];
  const agent = cluster.agents.n1;
  await cluster.manager.stop();
  await agent.kill();
  await lab.docker('n1', 'kill', db.containerId, web.containerId);
  await lab.output('n1', ['sh', '-c', 'rm -r /run/berth-secrets.*']);
  agent.start();
  try {
    await untilPasses(() => expect(agent.log).toContain('waiting for a manager to send the secret key'));
    await untilPasses(async () => expect(await inside(web, 'cat /site')).toBe('hello'));
    expect((await inspect(db)).State.Running).toBe(false);
  } finally {
    cluster.manager.start();
    await cluster.nodesReady();
  }
  await untilPasses(async () => expect(await inside(db, 'cat /run/secrets/key')).toBe('opens'));
});

test('from a machine that is no node, a read-only bind travels and rolls, and a writable one is refused', async () => {
  write('site', 'html/index.html', 'one');
  write('site', 'html/bin/hello', '#!/bin/sh\necho hi', 0o755);
  const file = (volume) => ({ services: { web: box({ volumes: [volume] }, pinnedTo('n2')) } });
  const [web] = await cluster.launch('site', file('./html:/html:ro'));
  write('site', 'html/index.html', 'two');
  expect(await inside(web, '/html/bin/hello; cat /html/index.html')).toBe('hi\none');
  const [next] = await cluster.deploy('site', file('./html:/html:ro'));
  expect(await inside(next, 'cat /html/index.html')).toBe('two');

  const { code, stderr } = await cluster.tryDeploy('site', file('./html:/html'));
  expect(code).toBe(2);
  expect(stderr).toMatch(/compose.yaml:\d+:\d+: .*no node.*it is writable. Ways out/);
});

test("from a node, a bind pins its service there, and a deploy from another node doesn't move the data", async () => {
  write('shop', 'motd', 'welcome');
  const file = {
    services: {
      db: box({ volumes: ['./data:/data'], command: idle('echo row >/data/table') }),
      probe: box({ volumes: ['./motd:/motd:ro'] }, { mode: 'global' }),
    },
  };
  const token = await cluster.berth('token', 'admin');
  const fromN2 = await cluster.tryDeploy('shop', file, { host: 'n2', token });
  expect(fromN2.code, fromN2.stderr).toBe(0);
  const tasks = await cluster.ps('shop');
  expect(tasks.map(({ service, node }) => `${service} ${node}`).sort()).toEqual([
    'shop_db n2',
    'shop_probe n1',
    'shop_probe n2',
  ]);
  await eventually(() => existsSync(join(cluster.dir, 'stacks/shop/data/table')));

  const fromN1 = await cluster.tryDeploy('shop', file, { host: 'n1', token });
  expect(fromN1.code).toBe(1);
  expect(fromN1.stderr).toMatch(/shop_db keeps its data in .*\/data on n2/);
  expect(named(await cluster.ps('shop'), 'shop_db').id).toBe(named(tasks, 'shop_db').id);
});

test('berth up -f knows that it is the node', async () => {
  write('solo', 'data/note', 'here');
  const path = cluster.composeFile('solo', { services: { db: box({ volumes: ['./data:/data'] }) } });
  const up = cluster.daemon({ host: 'n3', name: 'solo', args: ['up', '-f', path] });
  await untilPasses(() => expect(up.log).toContain('Deployed solo.'));
  const containerId = await lab.docker('n3', 'ps', '-q', '--filter', 'label=berth.service=solo_db');
  expect(await inside({ node: 'n3', containerId }, 'cat /data/note')).toBe('here');
});
