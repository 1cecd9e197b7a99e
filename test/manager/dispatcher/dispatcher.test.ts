import { once } from 'node:events';
import { expect, test } from 'vitest';
import { MAX_AGENT_MESSAGE_BYTES, STREAM_WINDOW } from '../../../shared/protocol/messages.ts';
import { eventually, untilPasses } from '../../support/eventually.ts';
import { openSocket, runManager } from '../running.ts';
import { service, stackOf } from '../world.ts';

async function withOneTask() {
  const manager = await runManager({ nodeTimeoutMs: 60_000 });
  const node = await manager.join('n1');
  const agent = await manager.connect(node);
  await manager.admin.call('PUT', '/v1/stacks/demo', stackOf({ web: service() }));
  const { tasks } = await agent.next((message) => message.tasks?.length > 0);
  const state = async () => (await manager.admin.call('GET', '/v1/tasks'))[0].state;
  return { manager, node, agent, task: tasks[0], state };
}

const running = (id) => ({ type: 'reports', reports: [{ id, state: 'running', up: true, containerId: 'c' }] });

test('an agent gets a full set, then numbered deltas, and the full set again when it reconnects', async () => {
  const { manager, node, agent, task } = await withOneTask();
  expect(agent.messages.filter(({ type }) => type !== 'call')).toMatchObject([
    { type: 'welcome', epoch: 1, managers: manager.addresses },
    { sequence: 1, full: true, tasks: [] },
    { sequence: 2, full: false, tasks: [{ service: 'demo_web', slot: '1', desired: 'running' }] },
  ]);
  expect((await manager.connect(node)).messages[1]).toMatchObject({ sequence: 1, full: true, tasks: [task] });
  await agent.closed;
});

test("a node neither sees nor reports another's tasks", async () => {
  const { manager, task, state } = await withOneTask();
  const other = await manager.connect(await manager.join('n2'));
  other.send(running(task.id));
  other.send({ type: 'facts', facts: { hostname: 'marker', address: '', fingerprint: {} } });
  await eventually(async () => (await manager.admin.call('GET', '/v1/nodes/n2')).hostname === 'marker');
  expect(JSON.stringify(other.messages)).not.toContain(task.id);
  expect(await state()).toBe('assigned');
});

test.each([
  ['text that is not JSON', '{'],
  ['null', 'null'],
  ['a wrong field', '{"type":"reports","reports":7}'],
  ['an oversized message', 'x'.repeat(MAX_AGENT_MESSAGE_BYTES + 1)],
])('%s costs one connection and nothing else', async (_name, text) => {
  const { manager, node, agent, task, state } = await withOneTask();
  agent.ws.send(text);
  await agent.closed;
  (await manager.connect(node)).send(running(task.id));
  await eventually(async () => (await state()) === 'running');
});

test('all that an agent said just before it hung up is taken, in order', async () => {
  const { manager, agent } = await withOneTask();
  for (let count = 1; count <= 1000; count++)
    agent.send({ type: 'facts', facts: { hostname: `name${count}`, address: '', fingerprint: {} } });
  agent.ws.close();
  await untilPasses(async () =>
    expect(await manager.admin.call('GET', '/v1/nodes/n1')).toMatchObject({ hostname: 'name1000', connected: false }),
  );
});

test('messages and fields of a later release are skipped', async () => {
  const { agent, task, state } = await withOneTask();
  agent.send({ type: 'weather', sunny: true });
  agent.send({ ...running(task.id), mood: 'fine' });
  await eventually(async () => (await state()) === 'running');
});

test('a second live agent with one identity is refused, but one that follows a dead agent is let in', async () => {
  const { manager, node, agent } = await withOneTask();
  expect((await manager.connect(node, { instance: 'clone' })).messages).toMatchObject([
    { code: 'duplicate', final: true },
  ]);
  agent.alive = false;
  expect((await manager.connect(node, { instance: 'rebooted' })).messages[0].type).toBe('welcome');
});

test("a dead agent's last message, arriving late, does not get its successor refused", async () => {
  const { manager, node, agent } = await withOneTask();
  const restarted = manager.connect(node, { instance: 'restarted' });
  await agent.next((message) => message.probe);
  agent.ws.close();
  expect((await restarted).messages[0].type).toBe('welcome');
});

test('an agent that has seen a later epoch is given nothing', async () => {
  const { manager, node } = await withOneTask();
  expect((await manager.connect(node, { epoch: 9 })).messages).toMatchObject([{ code: 'epoch', final: false }]);
});

test('a removed node is told so, now or when it next connects', async () => {
  const { manager, node, agent } = await withOneTask();
  await manager.admin.call('DELETE', '/v1/nodes/n1?force=true');
  await agent.closed;
  expect(agent.messages.at(-1).code).toBe('removed');
  expect((await manager.connect(node)).messages).toMatchObject([{ code: 'removed' }]);
});

test("only a node's secret opens the socket", async () => {
  const manager = await runManager();
  const [error] = await once(await openSocket(manager.credential, manager.credential.secret), 'error');
  expect(error.message).toContain('401');
});

test('log lines are passed on and acknowledged, and a node that goes costs a warning', async () => {
  const { manager, agent, task, state } = await withOneTask();
  agent.send(running(task.id));
  await eventually(async () => (await state()) === 'running');
  const lines = manager.admin.lines('/v1/logs?of=demo_web');
  const first = lines.next();
  const { stream } = await agent.next((message) => message.type === 'logs');
  for (let chunk = 0; chunk <= STREAM_WINDOW; chunk++) {
    agent.send({ type: 'output', stream, lines: [{ time: 't', source: 'stdout', text: `line ${chunk}` }] });
    await eventually(() => agent.messages.filter((message) => message.type === 'ack').length > chunk, {
      intervalMs: 5,
    });
  }
  expect((await first).value).toMatchObject({ text: 'line 0', node: 'n1', slot: 1 });
  agent.ws.terminate();
  const rest = [];
  for await (const line of lines) rest.push(line);
  expect(rest.at(-1).warning).toContain('n1');
});
