import { PassThrough, Readable } from 'node:stream';
import { expect, test } from 'vitest';
import { runSession } from '../../../cli/client/exec-session.ts';
import { Output } from '../../../cli/output/output.ts';
import { decodeToken } from '../../../shared/api/token.ts';
import { STREAM_WINDOW } from '../../../shared/protocol/messages.ts';
import { eventually } from '../../support/eventually.ts';
import { runManager } from '../running.ts';
import { service, stackOf } from '../world.ts';

/** Three slots on one node, of which the first is not up. */
// An agent of that version is asked nothing else, so its streams count from 1.
async function world(hello = { version: '0.3.0' }) {
  const manager = await runManager({ nodeTimeoutMs: 600_000 });
  const agent = await manager.connect(await manager.join('n1'), hello);
  await manager.admin.call('PUT', '/v1/stacks/demo', stackOf({ web: service({ replicas: 3 }) }));
  const { tasks } = await agent.next((message) => message.tasks?.length > 0);
  const reports = tasks.map(({ id, slot }) => ({ id, state: 'running', up: slot !== '1', containerId: 'c' }));
  agent.send({ type: 'reports', reports });
  await eventually(async () => (await manager.admin.call('GET', '/v1/tasks')).every((task) => task.containerId));
  const exec = (request = {}, { token = manager.localToken, stdin = Readable.from([]) } = {}) =>
    runSession(
      decodeToken(token),
      { type: 'start', of: 'demo_web', command: ['login', 'hunter2'], ...request },
      { stdin, output: new Output({ stdout: new PassThrough(), stderr: new PassThrough() }) },
    );
  const asked = (stream = 1) => agent.next((message) => message.type === 'exec' && message.stream === stream);
  return { manager, agent, exec, asked, idOf: (slot) => tasks.find((task) => task.slot === slot).id };
}

test('the lowest slot that is up is chosen unless another is named, and the event has no arguments', async () => {
  const { manager, agent, exec, asked, idOf } = await world();
  const choices = [
    [{}, '2'],
    [{ slot: '1' }, '1'],
    [{ node: 'n1' }, '2'],
    [{ of: 'demo_web.1' }, '1'],
    [{ of: idOf('3') }, '3'],
  ];
  for (const [index, [request, slot]] of choices.entries()) {
    const exitCode = exec(request);
    expect(await asked(index + 1)).toMatchObject({ taskId: idOf(slot), command: ['login', 'hunter2'] });
    agent.send({ type: 'end', stream: index + 1, exitCode: 7 });
    expect(await exitCode).toBe(7);
  }
  const events = [];
  for await (const event of manager.admin.lines('/v1/events')) events.push(event);
  expect(events.at(-1)).toMatchObject({ type: 'task.exec', actor: 'local', task: idOf('3'), node: 'n1' });
  expect(JSON.stringify(events)).not.toMatch(/login|hunter2/);
});

test('what cannot be run is refused with its cause, and no node hears of it', async () => {
  const { manager, agent, exec, idOf } = await world();
  for (const kind of ['read', 'agent'])
    await expect(exec({}, { token: await manager.token(kind) })).rejects.toThrow('needs a token of the kind admin');
  await expect(exec({ of: 'web' })).rejects.toThrow('did you mean demo_web?');
  await expect(exec({ slot: '9' })).rejects.toThrow('demo_web has no running task in slot 9');
  await expect(exec({ of: idOf('1'), slot: '1' })).rejects.toThrow('goes with a service');
  await expect(exec({ of: 'demo_web.9' })).rejects.toThrow('demo_web has no running task in slot 9');
  await expect(exec({ of: 'demo_web.1', slot: '2' })).rejects.toThrow('names a slot already');
  await expect(manager.admin.lines('/v1/logs?of=demo_web.9').next()).rejects.toThrow('demo_web has no slot 9');
  await expect(exec({ command: [] })).rejects.toThrow('/command');
  await expect(exec({ privileged: true })).rejects.toThrow('privileged');
  expect(agent.messages.filter(({ type }) => type === 'exec')).toEqual([]);
});

test('an old agent is named, with the version that it needs', async () => {
  const { exec } = await world({ version: '0.2.0' });
  await expect(exec()).rejects.toThrow('needs agent 0.3.0 or later, and n1 has 0.2.0');
});

test('a command ends when its node is lost, and the next is told that the node is silent', async () => {
  const { agent, exec, asked } = await world();
  const ended = expect(exec()).rejects.toThrow('demo_web.2 on n1: the connection to its node was lost');
  await asked();
  agent.ws.terminate();
  await ended;
  await expect(exec()).rejects.toThrow('n1 is not answering');
});

test('a command ends when its token is revoked', async () => {
  const { manager, agent, exec, asked } = await world();
  const token = await manager.token('admin', { name: 'ann' });
  const ended = expect(exec({}, { token })).rejects.toThrow('revoked');
  await asked();
  await manager.admin.call('DELETE', '/v1/tokens/ann');
  await ended;
  expect(await agent.next(({ type }) => type === 'cancel')).toMatchObject({ stream: 1 });
});

test('input is sent no faster than the node takes it', async () => {
  const { agent, exec, asked } = await world();
  const inputs = () => agent.messages.filter(({ type }) => type === 'input').length;
  const exitCode = exec({ stdin: true }, { stdin: Readable.from([Buffer.alloc(2 ** 24)]) });
  await asked();
  await eventually(() => inputs() === STREAM_WINDOW);
  agent.send({ type: 'input-ack', stream: 1 });
  await eventually(() => inputs() === STREAM_WINDOW + 1);
  agent.send({ type: 'end', stream: 1, exitCode: 0 });
  expect([await exitCode, inputs()]).toEqual([0, STREAM_WINDOW + 1]);
});
