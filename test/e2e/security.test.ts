import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { request } from 'node:https';
import type { Server } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { WebSocket } from 'ws';
import { decodeToken, encodeToken } from '../../shared/api/token.ts';
import { sharedCluster } from '../support/cluster.ts';
import { eventually, untilPasses } from '../support/eventually.ts';
import { HUB, lab, runningContainers } from '../support/lab.ts';
import { containerIds, pinnedTo, webStack } from '../support/stacks.ts';

const cluster = sharedCluster({ hosts: ['n1'] });
let relay: Server;

beforeAll(async () => {
  relay = await lab.forward(HUB, 7373);
});
afterAll(() => void relay.close());

function connection(secret) {
  const headers = secret ? { authorization: `Bearer ${secret}` } : {};
  return { host: '127.0.0.1', port: relay.address().port, rejectUnauthorized: false, agent: false, headers };
}

async function call(method, path, { secret, body } = {}) {
  const outgoing = request({ ...connection(secret), method, path });
  if (body) outgoing.setHeader('content-type', 'application/json');
  const [response] = await once(outgoing.end(body), 'response');
  return { status: response.statusCode, body: await text(response) };
}

function agentSocket(secret) {
  const { host, port, ...options } = connection(secret);
  return new WebSocket(`wss://${host}:${port}/v1/agent`, options);
}

/** A node that the test plays itself. */
async function playNode(name) {
  const secret = randomBytes(24).toString('hex');
  const body = JSON.stringify({ name, labels: {}, secret });
  const joined = await call('POST', '/v1/join', { secret: decodeToken(cluster.joinToken).secret, body });
  const { clusterId } = JSON.parse(joined.body);
  onTestFinished(async () => void (await cluster.berth('node', 'rm', '--force', name)));

  async function connect() {
    const socket = agentSocket(secret);
    onTestFinished(() => socket.terminate());
    const received = [];
    socket.on('message', (message) => received.push(JSON.parse(String(message))));
    await once(socket, 'open');
    socket.on('error', () => socket.terminate());
    const facts = { hostname: name, address: '10.77.0.200', fingerprint: {} };
    const hello = { type: 'hello', instance: name, version: '0.1.0', clusterId, epoch: 0, facts, taskIds: [] };
    socket.send(JSON.stringify(hello));
    await eventually(() => received.some((message) => message.type === 'assignments'));
    return { socket, received };
  }
  return { secret, connect };
}

/** Runs an agent that has to be refused, and gives what it said. */
async function refusalOf(name, args) {
  const agent = cluster.daemon({ host: 'n2', name, args: ['agent', ...args] });
  await eventually(() => !agent.isRunning);
  expect(await agent.exited()).toBe(1);
  return agent.log;
}

function filesIn(dir) {
  return readdirSync(dir, { recursive: true })
    .map((name) => join(dir, name))
    .filter((path) => statSync(path).isFile());
}

test('only the page, the health route and the join script answer without a credential, and nothing without TLS', async () => {
  const { secret } = decodeToken(await cluster.berth('token', 'admin'));
  const { paths } = JSON.parse((await call('GET', '/v1/openapi.json', { secret })).body);
  const routes = Object.entries(paths).flatMap(([path, methods]) =>
    Object.keys(methods).map((method) => [method.toUpperCase(), path.replace(/\{\w+\}/g, 'n1')]),
  );
  expect(routes.length).toBeGreaterThan(10);

  for (const [method, path] of [...routes, ['GET', '/v1/openapi.json'], ['GET', '/']]) {
    const isOpen = ['/', '/health', '/v1/join.sh'].includes(path);
    expect((await call(method, path)).status, `${method} ${path}`).toBe(isOpen ? 200 : 401);
  }
  expect((await call('GET', '/v1/nodes', { secret: 'wrong' })).status).toBe(401);
  for (const notANode of [undefined, secret]) {
    await expect(once(agentSocket(notANode), 'open')).rejects.toThrow(/40[13]/);
  }
  const plain = await fetch(`http://127.0.0.1:${relay.address().port}/v1/nodes`, {
    headers: { authorization: `Bearer ${secret}` },
  });
  expect([plain.status, await plain.text()]).toEqual([400, expect.stringContaining('https')]);
});

test('a token works from another host, for what its kind allows, until it is revoked', async () => {
  const known = (await cluster.json('token', 'ls')).map((token) => token.id);
  const read = await cluster.berth('token', 'read');
  const { id } = (await cluster.json('token', 'ls')).find((token) => !known.includes(token.id));
  const admin = await cluster.berth('token', 'admin');
  const using = (token) => ({ host: 'n3', token });

  expect(await cluster.tryDeploy('demo', webStack(), using(admin))).toMatchObject({ code: 0 });
  expect(await cluster.run(['ls'], using(read))).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('demo_web'),
  });
  expect(await cluster.run(['rm', 'demo'], using(read))).toMatchObject({ code: 1 });
  expect(await cluster.run(['token', 'admin'], using(read))).toMatchObject({ code: 1, stdout: '' });
  expect(await cluster.run(['ls'], using(cluster.joinToken))).toMatchObject({ code: 1, stdout: '' });
  expect(await runningContainers()).toHaveLength(1);

  await cluster.berth('token', 'revoke', id);
  expect(await cluster.run(['ls'], using(read))).toMatchObject({ code: 1, stdout: '' });
});

test('a manager whose CA is not the pinned one is refused', async () => {
  const credential = decodeToken(await cluster.berth('token', 'admin'));
  const token = encodeToken({ ...credential, caHash: [...credential.caHash].reverse().join('') });
  expect(await cluster.run(['ls'], { token })).toMatchObject({ code: 1, stderr: expect.stringMatching(/pinned CA/) });
});

test('an agent token expires', async () => {
  const token = await cluster.berth('token', 'agent', '--ttl', '1s');
  const expiredAtMs = Date.now() + 1000;
  await eventually(() => Date.now() > expiredAtMs);
  expect(await refusalOf('late', ['--join', token])).toMatch(/expired/);
  expect(await cluster.node('n2')).toBeUndefined();
});

test('tokens are stored hashed and never logged, and only the owner can read the keys', async () => {
  const secrets = [cluster.joinToken, await cluster.berth('token', 'admin')].flatMap((token) => [
    token,
    decodeToken(token).secret,
  ]);
  const files = [cluster.manager, cluster.agents.n1].flatMap((daemon) => filesIn(daemon.dataDir));
  const texts = files.map((file) => readFileSync(file, 'latin1'));
  const everything = [...texts, cluster.manager.log, cluster.agents.n1.log, await cluster.berth('events')].join('\n');

  expect(secrets.filter((secret) => everything.includes(secret))).toEqual([]);
  expect(everything).toContain('PRIVATE KEY');
  expect(files.filter((file) => (statSync(file).mode & 0o777) !== 0o600)).toEqual([]);
});

test("a second agent with a live node's name or identity is refused, and the first is undisturbed", async () => {
  const tasks = await cluster.launch('demo', webStack());
  const { id } = await cluster.node('n1');

  expect(await refusalOf('namesake', ['--name', 'n1', '--join', cluster.joinToken])).toMatch(/n1/);
  await lab.output('n2', ['cp', '-a', cluster.agents.n1.dataDir, join(cluster.dir, 'clone')]);
  expect(await refusalOf('clone', [])).toMatch(/clone|another agent/i);

  expect(await cluster.json('node', 'ls')).toMatchObject([{ id, address: lab.address('n1'), connected: true }]);
  expect(await runningContainers()).toEqual(containerIds(tasks));
  expect(await cluster.ps('demo')).toMatchObject([{ state: 'running', restarts: 0 }]);
});

test("a node can neither see nor report another node's tasks", async () => {
  const [task] = await cluster.launch('demo', webStack(pinnedTo('n1')));
  const node = await playNode('nosy');
  const { socket, received } = await node.connect();

  socket.send(JSON.stringify({ type: 'reports', reports: [{ id: task.id, state: 'failed', reason: 'not so' }] }));
  // Messages are handled in order, so the report has been read once this shows.
  socket.send(JSON.stringify({ type: 'facts', facts: { hostname: 'read', address: '10.77.0.200', fingerprint: {} } }));
  await untilPasses(async () => expect(await cluster.node('nosy')).toMatchObject({ hostname: 'read' }));

  expect(await cluster.ps('demo', '--all')).toMatchObject([{ id: task.id, state: 'running', reason: null }]);
  expect(JSON.stringify(received)).not.toContain(task.id);
  expect([401, 403]).toContain((await call('GET', '/v1/tasks', { secret: node.secret })).status);
});

test('a malformed or oversized message costs its connection and nothing else', async () => {
  const node = await playNode('garbled');
  const oversized = JSON.stringify({ type: 'heartbeat', padding: 'x'.repeat(5 * 1024 * 1024) });
  for (const message of ['{not json', 'null', '{"type":"reports","reports":7}', Buffer.from([0xff, 0]), oversized]) {
    const { socket } = await node.connect();
    socket.send(message);
    // Heartbeats keep the usual timeout from being what closes it.
    await eventually(() => {
      socket.send('{"type":"heartbeat"}');
      return socket.readyState === WebSocket.CLOSED;
    });
  }
  const { secret } = decodeToken(cluster.joinToken);
  expect((await call('POST', '/v1/join', { secret, body: '{not json' })).status).toBe(400);

  expect(cluster.manager.isRunning).toBe(true);
  expect(await cluster.launch('demo', webStack(pinnedTo('n1')))).toMatchObject([{ state: 'running' }]);
});
