import { existsSync, readFileSync } from 'node:fs';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { Lab } from '../../../scripts/lab/lab.ts';
import { cgroupsOf, namespacesOf, processesOf } from '../../../scripts/lab/teardown.ts';
import { eventually, untilPasses } from '../../support/eventually.ts';
import { BOX_1, BOX_2, httpGet, lab, resetLab, SERVE } from '../../support/lab.ts';

afterAll(resetLab);

function isAlive(pid) {
  return existsSync(`/proc/${pid}`) && !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, 'utf8'));
}

test('each host has its own name and its own /srv', async () => {
  expect(lab.hosts).toEqual(['n1', 'n2', 'n3']);
  expect(await lab.output('n2', ['sh', '-c', 'echo mine >/srv/note; hostname'])).toBe('n2');
  expect(readFileSync(lab.path('n2', 'srv/note'), 'utf8')).toBe('mine\n');
  expect((await lab.run('n1', ['test', '-e', '/srv/note'])).code).toBe(1);
});

test('the hosts run the Docker that was asked for', async () => {
  const [version, store] = lab.engineName.split('-');
  const { ServerVersion, DriverStatus } = await lab.engine('n1').info();
  expect(ServerVersion.slice(0, version.length + 1)).toBe(`${version}.`);
  expect(JSON.stringify(DriverStatus).includes('io.containerd.snapshotter')).toBe(store === 'containerd');
  expect(await lab.docker('n1', 'version', '--format', '{{.Client.Version}}')).toBe(ServerVersion);
  expect(await lab.docker('n1', 'run', '--rm', '--init', BOX_1, 'cat', '/proc/1/comm')).toBe('docker-init');
});

test('a published port answers other hosts and a forwarded port, except while its host is cut off', async () => {
  await lab.docker('n2', 'run', '-d', '-p', '8080:80', BOX_2, ...SERVE);
  const url = `http://${lab.address('n2')}:8080/`;
  expect(await eventually(() => httpGet(url, 'n1'))).toBe('2');
  const relay = await lab.forward('n2', 8080);
  onTestFinished(() => void relay.close());
  expect(await (await fetch(`http://127.0.0.1:${relay.address().port}/`)).text()).toBe('2\n');

  await lab.cut('n2');
  expect((await lab.run('n1', ['busybox', 'ping', '-c1', '-W1', 'n2'])).code).toBe(1);
  await lab.heal('n2');
  expect(await eventually(() => httpGet(url, 'n1'))).toBe('2');
});

test.each(['SIGTERM', 'SIGKILL'])('an engine that was stopped with %s starts again', async (signal) => {
  await lab.stopEngine('n3', signal);
  expect((await lab.run('n3', ['docker', 'ps'])).code).toBe(1);
  await lab.startEngine('n3');
  expect(await lab.docker('n3', 'run', '--rm', BOX_1, 'cat', '/www/index.html')).toBe('1');
});

test('a second lab replaces a stale one of its name, leaves nothing behind, and spares the first', async () => {
  const name = `${lab.name}-b`;
  onTestFinished(() => new Lab(name).down());
  const stale = await Lab.up(name, 1);
  const container = await stale.docker('n1', 'run', '-d', BOX_1, ...SERVE);
  const pids = await processesOf(stale.prefix);
  expect(pids).toContain(Number(await stale.docker('n1', 'inspect', '-f', '{{.State.Pid}}', container)));

  const fresh = await Lab.up(name, 1);
  expect(await fresh.docker('n1', 'ps', '-aq')).toBe('');
  await fresh.docker('n1', 'run', '-d', BOX_1, ...SERVE);
  pids.push(...(await processesOf(fresh.prefix)));
  expect(cgroupsOf(fresh.prefix)).not.toEqual([]);
  await fresh.down();

  await untilPasses(() => expect(pids.filter(isAlive)).toEqual([]));
  expect([...cgroupsOf(fresh.prefix), ...namespacesOf(fresh.prefix)]).toEqual([]);
  expect(Lab.names()).not.toContain(name);
  expect(await lab.docker('n1', 'run', '--rm', BOX_1, 'echo', 'spared')).toBe('spared');
});

test('a name that could reach outside the lab is refused, and an unknown host is named', async () => {
  expect(() => new Lab('../etc')).toThrow(/lower-case letters/);
  await expect(lab.cut('n9')).rejects.toThrow('no host "n9": the lab has n1, n2, n3');
});
