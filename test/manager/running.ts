import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { WebSocket } from 'ws';
import { startManager } from '../../manager/index.ts';
import { decodeToken, newSecret } from '../../shared/api/token.ts';
import { ManagerClient } from '../../shared/client/client.ts';
import { dialManager } from '../../shared/client/dial.ts';
import { VERSION } from '../../shared/util/version.ts';
import { eventually } from '../support/eventually.ts';

export const quiet = { debug() {}, info() {}, warn() {}, error() {} };

export function tempDir() {
  const dir = mkdtempSync(join(tmpdir(), 'berth-'));
  onTestFinished(() => rmSync(dir, { recursive: true, force: true }));
  return dir;
}

export function clientOf(credential) {
  const client = new ManagerClient(typeof credential === 'string' ? decodeToken(credential) : credential);
  onTestFinished(() => client.close());
  return client;
}

/** A real manager in this process, on loopback, with an admin's client. */
export async function runManager({ dataDir = tempDir(), ...options } = {}) {
  const manager = await startManager({
    dataDir,
    listen: { host: '127.0.0.1', port: 0 },
    advertise: [],
    log: quiet,
    ...options,
  });
  onTestFinished(() => manager.stop());
  const admin = clientOf(manager.localToken);
  const token = async (kind, more = {}) => (await admin.call('POST', '/v1/tokens', { kind, ...more })).token;
  const joinAs = async (name, joinToken = undefined) => {
    const secret = newSecret();
    const answer = await clientOf(joinToken ?? (await token('agent'))).call('POST', '/v1/join', {
      name,
      labels: {},
      secret,
    });
    return { ...answer, secret };
  };
  const credential = decodeToken(manager.localToken);
  return {
    ...manager,
    dataDir,
    admin,
    token,
    join: joinAs,
    credential,
    connect: (node, hello) => connect(credential, node, hello),
  };
}

export async function openSocket(credential, secret) {
  const { socket } = await dialManager({ ...credential, timeoutMs: 5000 });
  const ws = new WebSocket('ws://manager/v1/agent', {
    createConnection: () => socket,
    headers: { authorization: `Bearer ${secret}` },
  });
  onTestFinished(() => ws.terminate());
  return ws;
}

/** Answers for a manager that is held after a restore, and asks what a node has written since. */
export const NO_VOLUMES = {
  'volumes.anonymous': [],
  'volumes.stock': { volumes: [], paths: [] },
};

/** Speaks the agent's side of the protocol, as far as the test tells it to. It answers probes while `alive`, and the calls in `results`. */
async function connect(credential, node, { results = {}, ...hello } = {}) {
  const ws = await openSocket(credential, node.secret);
  const agent = {
    ws,
    alive: true,
    messages: [],
    closed: new Promise((resolve) => ws.on('close', resolve)),
    send: (message) => ws.send(JSON.stringify(message)),
    next: (matches) => eventually(() => agent.messages.find(matches) ?? false, { intervalMs: 5, timeoutMs: 10_000 }),
  };
  ws.on('message', (data) => {
    const message = JSON.parse(data);
    agent.messages.push(message);
    // The deploy of any new service asks what Compose has left of it. `volumes.stock` is the inventory call's released
    // name.
    const isForNoData = message.name === 'volumes.stock' && message.params.stack?.volumes.length === 0;
    if (isForNoData && message.params.paths.length === 0)
      agent.send({ type: 'end', stream: message.stream, error: 'no engine' });
    else if (Object.hasOwn(results, message.name))
      agent.send({ type: 'end', stream: message.stream, result: results[message.name] });
    if (message.probe && agent.alive) agent.send({ type: 'heartbeat' });
  });
  await once(ws, 'open');
  ws.on('error', () => {});
  const facts = {
    hostname: node.name,
    address: '127.0.0.1',
    fingerprint: { cpus: 4, memoryBytes: 2 ** 33, drivers: { docker: { detected: true, healthy: true } } },
  };
  agent.send({
    type: 'hello',
    instance: 'first',
    version: VERSION,
    clusterId: node.clusterId,
    epoch: 0,
    facts,
    taskIds: [],
    ...hello,
  });
  await agent.next((message) => message.full || message.type === 'refused');
  return agent;
}
