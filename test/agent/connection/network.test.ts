import { expect, onTestFinished, test, vi } from 'vitest';
import { WebSocket } from 'ws';
import { dialWebSocket } from '../../../agent/connection/network.ts';
import { compressEnd } from '../../../shared/protocol/compression.ts';
import { MAX_MANAGER_MESSAGE_BYTES } from '../../../shared/protocol/messages.ts';
import { VERSION } from '../../../shared/util/version.ts';
import { networked } from '../../manager/core/network/support.ts';
import { runManager } from '../../manager/running.ts';
import { stackOf } from '../../manager/world.ts';
import { eventually } from '../../support/eventually.ts';

/** Says hello over the agent's real transport, and keeps what it is told. */
async function connect(manager, name, version) {
  const { secret, clusterId } = await manager.join(name);
  const wire = await dialWebSocket({ ...manager.credential, secret }, new AbortController().signal);
  onTestFinished(() => wire.destroy());
  const agent = { endpoints: new Map(), isSynced: false, causes: [] };
  const send = (message) => wire.send(JSON.stringify(message));
  wire.listen({
    heard() {},
    closed: (cause) => agent.causes.push(cause),
    message(text) {
      const { type, stream, endpoints = [] } = JSON.parse(text);
      if (type === 'call') send({ type: 'end', stream, error: 'no engine' });
      if (type === 'assignments') agent.isSynced = true;
      for (const endpoint of endpoints) agent.endpoints.set(endpoint.taskId, endpoint);
    },
  });
  const fingerprint = {
    drivers: { docker: { detected: true, healthy: true } },
    networks: ['bridge'],
    clusterNetwork: { address: `192.168.1.${name.at(-1)}`, mtu: 1500 },
  };
  const facts = { hostname: name, address: '127.0.0.1', fingerprint };
  send({ type: 'hello', instance: 'first', version, clusterId, epoch: 0, facts, taskIds: [] });
  await eventually(() => agent.isSynced);
  return agent;
}

function spyOnSends() {
  const spy = vi.spyOn(WebSocket.prototype, 'send');
  onTestFinished(() => spy.mockRestore());
  return spy;
}

test.each([
  [VERSION, true],
  ['0.12.0', false],
])('agents of %s learn all of a large network (compressed: %s)', async (version, isCompressed) => {
  const manager = await runManager({ nodeTimeoutMs: 600_000 });
  const agents = [];
  for (const name of ['n1', 'n2', 'n3']) agents.push(await connect(manager, name, version));
  const sends = spyOnSends();
  await manager.admin.call('PUT', '/v1/stacks/demo', stackOf({ web: networked({ replicas: 150 }) }));
  await eventually(() => agents.every(({ endpoints }) => endpoints.size === 150));
  for (const { endpoints } of agents) expect(endpoints).toEqual(agents[0].endpoints);
  expect(sends.mock.calls.some(([, options]) => options?.binary)).toBe(isCompressed);
});

test.each([
  ['is damaged', () => Buffer.from('\nnot deflated')],
  ['unpacks to more than a message may be', () => compressEnd(Buffer.alloc(MAX_MANAGER_MESSAGE_BYTES + 1))],
])('a compressed message that %s ends the connection', async (_, end) => {
  const manager = await runManager();
  const sends = spyOnSends();
  const agent = await connect(manager, 'n1', VERSION);
  const managersSocket = sends.mock.contexts.find((socket) => socket._isServer);
  managersSocket.send(Buffer.concat([Buffer.from('{'), end()]));
  await eventually(() => agent.causes.length > 0);
  expect(agent.causes[0]).toMatch(/^a compressed message can't be read: /);
});
