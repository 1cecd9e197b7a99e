import { cpSync, rmSync } from 'node:fs';
import { text } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { eventually } from '../../../support/eventually.ts';
import { NO_VOLUMES, runManager, tempDir } from '../../running.ts';
import { service, stackOf, volume } from '../../world.ts';

const FACTS = { hostname: 'n1', address: '127.0.0.1', fingerprint: { engine: { reachable: true } } };
const deploy = ({ admin }, name) => admin.call('PUT', `/v1/stacks/${name}`, stackOf({ web: service() }, name));
const statusOf = ({ admin }) => admin.call('GET', '/v1/restore');
const firstSet = ({ messages }) => messages.find(({ full }) => full);

/** The hello of an agent that has done all that it was told. */
function helloAfter({ messages }) {
  const tasks = messages.flatMap((message) => message.tasks ?? []);
  return {
    facts: FACTS,
    epoch: messages[0].epoch,
    position: messages.findLast(({ position }) => position).position,
    taskIds: [...new Set(tasks.map(({ id }) => id))],
    containerNames: tasks.map(({ service, slot, id }) => `${service}.${slot}.${id}`),
  };
}

/** The data directory is copied while the manager runs, and then a stack is deployed. */
async function withNewerStack() {
  const first = await runManager();
  const { dataDir } = first;
  const node = await first.join('n1');
  const agent = await first.connect(node);
  await eventually(async () => (await first.admin.call('GET', '/v1/nodes/n1')).connected);
  const copy = tempDir();
  cpSync(dataDir, copy, { recursive: true, filter: (path) => !/lock|\.sock/.test(path) });
  await deploy(first, 'newer');
  await agent.next(({ tasks }) => tasks?.length);
  await first.stop();
  const putBack = () => {
    rmSync(dataDir, { recursive: true });
    cpSync(copy, dataDir, { recursive: true });
  };
  const start = async (restarts = 0) => {
    for (let count = 0; count < restarts; count++) await (await runManager({ dataDir })).stop();
    return runManager({ dataDir });
  };
  return { node, hello: helloAfter(agent), putBack, start };
}

test.each([
  ['by its position alone', { containerNames: [] }],
  ['by its containers alone, as a 0.6.0 agent is', { position: undefined, version: '0.6.0' }],
])('a data directory from the same term is found out after several restarts, %s', async (_how, without) => {
  const { node, hello, putBack, start } = await withNewerStack();
  putBack();
  const manager = await start(2);
  const agent = await manager.connect(node, { ...hello, ...without });
  expect(firstSet(agent)).toMatchObject({ tasks: [], keep: hello.taskIds });
  expect(firstSet(agent)).not.toHaveProperty('position');
  await expect(deploy(manager, 'next')).rejects.toThrow("older than its nodes'");
  expect(await text(await manager.admin.open('GET', '/v1/events'))).toContain('cluster.behind');
});

test('restarts alone hold nothing, even if the node has yet to remove a task that is forgotten', async () => {
  const { node, hello, start } = await withNewerStack();
  const second = await start();
  const agent = await second.connect(node, hello);
  await second.admin.call('DELETE', '/v1/stacks/newer');
  agent.send({ type: 'reports', reports: [{ id: hello.taskIds[0], state: 'shutdown' }] });
  await agent.next(({ removed }) => removed?.length);
  await second.stop();
  const manager = await start(2);
  expect(firstSet(await manager.connect(node, helloAfter(agent))).keep).toBeUndefined();
  expect((await statusOf(manager)).backupTakenAt).toBeNull();
});

test('a node that has seen later terms is refused once, and then held for', async () => {
  const { node, hello, putBack, start } = await withNewerStack();
  putBack();
  const manager = await start();
  const later = { ...hello, epoch: 7, position: undefined, containerNames: [] };
  expect((await manager.connect(node, later)).messages).toMatchObject([{ code: 'epoch' }]);
  await eventually(async () => (await statusOf(manager)).backupTakenAt !== null);
  expect(firstSet(await manager.connect(node, later))).toMatchObject({ epoch: 8, keep: hello.taskIds });
});

test('a manager that was replaced by a restored one takes no node back by itself', async () => {
  const { node, hello, start } = await withNewerStack();
  const manager = await start();
  const taken = { ...hello, epoch: 2_000_000_000 };
  await manager.connect(node, taken);
  await eventually(async () => (await statusOf(manager)).backupTakenAt !== null);
  expect((await manager.connect(node, taken)).messages).toMatchObject([{ code: 'epoch' }]);
  await manager.admin.call('POST', '/v1/restore/confirm');
  expect(firstSet(await manager.connect(node, taken)).epoch).toBe(2_000_000_001);
});

test.each([
  ['an agent', {}],
  ['a 0.6.0 agent', { position: undefined, version: '0.6.0' }],
])('%s that is ahead, and connects after a restore was confirmed, holds the manager again', async (_who, without) => {
  const { node, hello, putBack, start } = await withNewerStack();
  putBack();
  const manager = await start();
  await manager.connect(await manager.join('n2'), { ...hello, taskIds: ['other'], containerNames: [] });
  await manager.admin.call('POST', '/v1/restore/confirm');
  expect((await statusOf(manager)).backupTakenAt).toBeNull();

  const agent = await manager.connect(node, { ...hello, ...without });
  expect(firstSet(agent).keep).toEqual(hello.taskIds);
  expect((await statusOf(manager)).nodes).toMatchObject([
    { name: 'n1', newer: hello.containerNames.slice(0, 1) },
    { name: 'n2', heard: true, newer: [] },
  ]);
  await manager.admin.call('POST', '/v1/restore/confirm');
  await agent.next(({ full, keep, position }) => full && !keep && position);
});

test('a 0.6.0 agent that lacks a task with data is sent none until the other nodes are checked', async () => {
  const first = await runManager();
  const nodes = [await first.join('n1')];
  const old = { version: '0.6.0', facts: FACTS, results: NO_VOLUMES };
  const agent = await first.connect(nodes[0], { results: NO_VOLUMES });
  await first.admin.call('PUT', '/v1/stacks/demo', stackOf({ db: service({ mounts: [volume('demo_data')] }) }));
  await agent.next(({ tasks }) => tasks?.length);
  nodes.push(await first.join('n2'));
  await first.connect(nodes[1]);
  await first.stop();

  const manager = await runManager({ dataDir: first.dataDir });
  const order = [];
  const lacking = manager.connect(nodes[0], old).then((each) => order.push('n1') && each);
  await eventually(async () => (await manager.admin.call('GET', '/v1/nodes/n1')).agentVersion === '0.6.0');
  // Time enough for n1's own volumes to be checked: a whole node joins and is sent its set.
  await manager.connect(await manager.join('n3'), { ...old, facts: { ...FACTS, hostname: 'n3' } });
  order.push('n2');
  await manager.connect(nodes[1]);
  expect(firstSet(await lacking).tasks).toHaveLength(1);
  expect(order).toEqual(['n2', 'n1']);
});
