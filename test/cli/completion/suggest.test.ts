import { once } from 'node:events';
import { createServer } from 'node:net';
import { beforeAll, beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { encodeToken } from '../../../shared/api/token.ts';
import { berth, isolate, sharedManager } from '../support.ts';
import { DEMO } from './support.ts';

let manager: Awaited<ReturnType<typeof sharedManager>>;

beforeAll(async () => {
  manager = await sharedManager();
  await manager.call('PUT', '/v1/stacks/demo', DEMO);
  await manager.call('POST', '/v1/networks', { name: 'proxy' });
  await manager.call('PUT', '/v1/configs/site', { base64: 'eA==' });
  return () => manager.stop();
}, 60_000);

beforeEach(() => {
  isolate();
  vi.stubEnv('BERTH_DATA_DIR', manager.dataDir);
});

async function answer(line) {
  vi.stubEnv('BERTH_COMPLETE_LINE', line);
  const { code, stdout, stderr } = await berth('completion', 'bash', '--answer');
  expect([code, stderr]).toEqual([0, '']);
  return stdout
    .replace(/^words\n/, '')
    .trim()
    .split('\n')
    .join(' ');
}

test.each([
  ['berth ro', 'rollback'],
  ['berth --json node d', 'drain'],
  ['berth help node d', 'drain'],
  ['berth ps --all-', '--all-stacks'],
  ['berth ps --clu', '--cluster'],
  ['berth completion --a', ''],
  ['berth token agent --role ', 'worker manager'],
  ['berth token agent --role=w', '--role=worker'],
  ['berth deploy -df ', 'files'],
  ['berth deploy --file=a', 'files'],
  ['berth deploy -fa.yaml ', 'demo'],
  ['berth fail', 'failover'],
  ['berth failover ', 'demo_db demo_web'],
  ['berth node drain n1 --w', '--with-data'],
  ['berth rm ', 'demo'],
  ['berth rm demo ', ''],
  ['berth ps "de', 'demo demo_db demo_web'],
  ['berth scale demo_db=1 demo_w', 'demo_web='],
  ['berth exec -itu root demo_web.', 'demo_web.1 demo_web.2'],
  ['berth exec demo_web ls --', ''],
  ['berth network rm ', 'proxy'],
  ['berth secret rm --config ', 'site'],
  ['berth secret rm ', ''],
  ['berth --cluster ', 'local'],
  ['berth --cluster nowhere rm ', ''],
  ['berth rm --data-dir /nowhere ', ''],
])('%j is completed with %j', async (line, words) => {
  expect(await answer(line)).toBe(words);
});

test("a saved cluster's name is offered, and so are its names", async () => {
  await berth('login', (await manager.call('POST', '/v1/tokens', { kind: 'read' })).token, '--name', 'home');
  vi.stubEnv('BERTH_DATA_DIR', '/nowhere');
  expect([await answer('berth cluster use '), await answer('berth --cluster=home rm ')]).toEqual([
    'home local',
    'demo',
  ]);
});

test('a manager that never answers gives no names', async () => {
  const server = createServer((socket) => socket.resume());
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  vi.stubEnv(
    'BERTH_TOKEN',
    encodeToken({ managers: [`127.0.0.1:${server.address().port}`], caHash: 'a', secret: 'b' }),
  );
  expect(await answer('berth rm ')).toBe('');
});

test('a name that a shell would read as more than text is not offered', async () => {
  const { Cluster } = await import('../../../cli/client/cluster.ts');
  const names = ['n1', '$(date)', 'a b', 'a\nb', '-rf', '*', 'a\u001b[2J'].map((name) => ({ name }));
  const spy = vi.spyOn(Cluster.prototype, 'call').mockResolvedValue(names);
  onTestFinished(() => spy.mockRestore());
  expect(await answer('berth node drain ')).toBe('n1');
});
