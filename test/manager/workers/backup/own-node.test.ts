import { hostname } from 'node:os';
import { buffer } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { ownToken } from '../../../../cli/install/own-token.ts';
import { restoreBackup } from '../../../../manager/index.ts';
import { eventually, untilPasses } from '../../../support/eventually.ts';
import { runManager, tempDir } from '../../running.ts';
import { service, stackOf } from '../../world.ts';

const FACTS = { hostname: 'n1', address: '127.0.0.1', fingerprint: { engine: { reachable: true } } };
const DB = service({ mounts: [{ type: 'volume', source: 'x_db', target: '/db' }] });

const replacing = async ({ admin }, name, isOneOfSeveral = false) =>
  (await ownToken(admin, name, isOneOfSeveral)).token;
const refusal = (code, words) => ({ code, message: expect.stringContaining(words) });

test("after a restore, only an admin's token for it takes a node's place, once it is silent, with all that it had", async () => {
  const original = await runManager();
  const old = await original.join('n1', await replacing(original, 'n1'));
  const agent = await original.connect(old);
  const answer = ({ type, stream }) =>
    type === 'call' && agent.send({ type: 'end', stream, result: { volumes: [], paths: [] } });
  agent.messages.forEach(answer);
  agent.ws.on('message', (data) => answer(JSON.parse(data)));
  await original.admin.call('PATCH', '/v1/nodes/n1', { setLabels: { disk: 'ssd' } });
  await original.admin.call('PUT', '/v1/stacks/x', stackOf({ db: DB }, 'x'));
  const isPinned = ({ pinned }) => pinned;
  const task = (await agent.next(({ tasks }) => tasks?.some(isPinned))).tasks.find(isPinned);
  expect(task.pinned[0]).not.toHaveProperty('wasSeen');
  const dataDir = tempDir();
  const content = await buffer(await original.admin.open('GET', '/v1/backup'));
  expect(await restoreBackup(content, dataDir)).toMatchObject({ managerNodes: ['n1'] });
  await original.stop();

  const manager = await runManager({ dataDir });
  const token = await replacing(manager, 'n1', true);
  await expect(manager.join('n1', token)).rejects.toMatchObject(refusal('unavailable', 'waiting to be sure'));
  const alive = await manager.connect(old, { epoch: 50, facts: FACTS });
  alive.send({ type: 'reports', reports: [] });
  await untilPasses(() => expect(manager.join('n1', token)).rejects.toMatchObject(refusal('conflict', 'is alive')));

  alive.ws.terminate();
  await eventually(async () => !(await manager.admin.call('GET', '/v1/nodes/n1')).connected);
  await expect(manager.join('n1')).rejects.toMatchObject(refusal('conflict', 'already joined'));
  await expect(manager.join('n2', token)).rejects.toMatchObject(refusal('forbidden', 'another node'));
  const heir = await untilPasses(() => manager.join('n1', token));
  expect(heir.nodeId).toBe(old.nodeId);
  await expect(manager.join('n1', token)).rejects.toMatchObject(refusal('forbidden', 'has been used'));

  const { messages } = await manager.connect(heir, { epoch: 50, facts: FACTS, taskIds: [task.id] });
  expect(messages.find(({ full }) => full).tasks).toEqual([
    { ...task, pinned: [{ ...task.pinned[0], wasSeen: true, wasFull: true }] },
  ]);
  expect(await manager.admin.call('GET', '/v1/nodes')).toMatchObject([{ role: 'manager', labels: { disk: 'ssd' } }]);
  expect((await manager.connect(old)).messages).toMatchObject([{ type: 'refused', code: 'removed' }]);
});

test("with no restore, a node's place is given only once it is down, a worker's only by name, and never on etcd", async () => {
  const manager = await runManager();
  const name = hostname();
  const worker = await manager.join(name);
  await expect(replacing(manager, undefined)).rejects.toThrow(`give --name ${name} if this machine takes its place`);
  await expect(manager.join(name, await replacing(manager, name, true))).rejects.toThrow('already joined');

  (await manager.connect(worker)).ws.terminate();
  await eventually(async () => !(await manager.admin.call('GET', `/v1/nodes/${name}`)).connected);
  await expect(manager.join(name, await replacing(manager, name))).rejects.toThrow('waiting to be sure');
  await expect(manager.token('read', { replaces: name })).rejects.toThrow('only an agent token');
});
