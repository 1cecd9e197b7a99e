import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { terminate } from '../../scripts/process.ts';
import { startCluster } from '../support/cluster.ts';
import { eventually } from '../support/eventually.ts';
import { BOX_1, HUB, idle, lab } from '../support/lab.ts';
import { pinnedTo } from '../support/stacks.ts';

const WEBHOOK = `
  require('node:http').createServer(async (request, response) => {
    require('node:fs').appendFileSync(process.argv[1], await require('node:stream/consumers').text(request) + '\\n');
    response.end();
  }).listen(8099, '127.0.0.1');`;

/** A webhook on the manager's loopback. Gives a function that lists what it has been sent. */
function startWebhook(folder) {
  const file = join(folder, 'webhook.log');
  writeFileSync(file, '');
  const server = lab.spawn(HUB, [process.execPath, '-e', WEBHOOK, file], { stdio: 'ignore' });
  onTestFinished(() => terminate(server, 'SIGKILL'));
  return () =>
    readFileSync(file, 'utf8')
      .split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line));
}

test('a crash loop, an out-of-memory kill and a lost node each reach a webhook once', async () => {
  const cluster = await startCluster({ hosts: ['n1', 'n2'], managerArgs: ['--node-timeout', '5s'] });
  const received = startWebhook(cluster.dir);
  const about = (subject, status = 'firing') =>
    received().filter((each) => each.subjects.includes(subject) && each.status === status);
  const told = (subject, status) =>
    eventually(() => about(subject, status).map(({ title, message }) => `${title}\n${message}`)[0]);
  await cluster.berth('notify', 'add', 'http://127.0.0.1:8099/hush-hush');
  expect(await eventually(() => cluster.berth('notify', 'test'))).toBe('webhook: delivered');

  const on = (node, command, keys = {}) => ({ image: BOX_1, command, deploy: pinnedTo(node), ...keys });
  await cluster.launch('far', { services: { a: on('n2', idle()), b: on('n2', idle()) } });
  // It is killed only once, and is up again at once.
  const greedy = '[ -e /tmp/fed ] || { touch /tmp/fed; sleep 1; exec tail /dev/zero; }';
  const services = {
    loop: on('n1', ['sh', '-c', 'exit 3']),
    greedy: on('n1', idle(greedy), { mem_limit: '16m', memswap_limit: '16m' }),
  };
  await cluster.tryDeploy('near', { services }, { flags: ['--detach'] });
  await cluster.agents.n2.kill();

  expect(await told('near_greedy')).toMatch(
    /near_greedy ran out of memory\n.*its limit is 16 MiB.*\nNext: berth stats near_greedy/,
  );
  expect(await told('near_loop')).toMatch(
    /near_loop keeps crashing\n.*exited with code 3.*\nNext: berth logs --tail 50 near_loop/,
  );
  expect(await told('n2')).toMatch(/^n2 is down\n.*Not running yet: far_a, far_b\./s);

  cluster.agents.n2.start();
  await cluster.berth('stop', 'near_loop');
  expect(await told('n2', 'resolved')).toMatch(/^n2 is back/);
  expect(await told('near_loop', 'resolved')).toMatch(/near_loop was stopped/);
  const firing = received().filter(({ status, kind }) => status === 'firing' && kind !== 'disk');
  expect(firing.flatMap(({ subjects }) => subjects).sort()).toEqual(['n2', 'near_greedy', 'near_loop']);
  const shown = [await cluster.berth('notify', 'ls'), await cluster.berth('events'), cluster.manager.log].join('\n');
  expect(shown).toContain('127.0.0.1:8099');
  expect(shown).not.toContain('hush-hush');
});
