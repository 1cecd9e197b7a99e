import { subscribe } from 'node:diagnostics_channel';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { Readable } from 'node:stream';
import { expect, onTestFinished, test, vi } from 'vitest';
import { FailedLogins } from '../../../manager/api/guard/failed-logins.ts';
import { SOCKETS } from '../../../manager/api/sockets.ts';
import { tagsOfPart } from '../../../manager/core/snapshots/sets.ts';
import { Restic } from '../../../manager/workers/snapshots/restic.ts';
import { newSecret } from '../../../shared/api/token.ts';
import * as program from '../../../shared/program/files.ts';
import { ToCommand } from '../../../shared/protocol/exec.ts';
import { AgentMessage } from '../../../shared/protocol/messages.ts';
import { eventually, untilPasses } from '../../support/eventually.ts';
import { smallPackage } from '../../support/packages.ts';
import { part } from '../core/snapshots/support.ts';
import { tempDir } from '../running.ts';
import { digestOf } from '../workers/registry/servers.ts';
import { LACKS_RESTIC } from '../workers/snapshots/support.ts';
import { service, stackOf, volume } from '../world.ts';
import { CANARY, clusterWithSecrets, PRIVATE_IMAGE, secretStack } from './support.ts';

const served = new Set();
subscribe('fastify.initialization', ({ fastify }) =>
  fastify.addHook('onRoute', ({ method, url }) => void served.add(`${method} ${url}`)),
);

const [READ, ADMIN, NODE] = [['read', 'admin'], ['admin'], ['node']];
/** The route takes no credential. */
const ANYONE = ['nobody'];
const TOKENS = ['read', 'admin', 'agent', 'manager'];
const NAMES = { admin: 'ann', agent: 'joiner', manager: 'standby' };
const content = { base64: Buffer.from(`${CANARY}-external`).toString('base64') };

/**
 * Every route, in an order in which each call succeeds. `for` is who may call the route, written out here as a check on
 * the route table. `leaves` is its entry in the audit trail: a route that leaves none must not change the store. Only a
 * route with `tells` may show a secret, and one with `toAdmin` shows an admin the environment, and
 * leaves that entry.
 */
function routesOf({ manager, parts, image, taskId }, hook, { moveId, transfer } = {}) {
  const restored = { backupAtMs: 0, nodeNames: ['absent'] };
  const pin = { service: 'x_x', slot: '1', kind: 'path', name: '/x', nodeId: 'gone', nodeName: 'gone' };
  const whereabouts = { system: 's', directory: '/', inode: '1' };
  const deployIdle = (command) =>
    manager.admin.call('PUT', '/v1/stacks/x', stackOf({ x: service({ replicas: 0, command }) }, 'x'));
  const repository = { repository: tempDir(), password: `${CANARY}-restic`, environment: {} };
  const run = { id: 'x' };
  return {
    'GET /v1/cluster': { for: READ },
    'GET /v1/openapi.json': { for: READ },
    'GET /v1/events': { for: READ },
    'GET /health': { for: ANYONE },
    'GET /': { for: ANYONE },
    'GET /dashboard.js': { for: ANYONE },
    'GET /dashboard.css': { for: ANYONE },
    'GET /dashboard.svg': { for: ANYONE },
    'GET /v1/join.sh': { for: ANYONE },
    'GET /v1/upgrade': { for: READ },
    'GET /v1/overview': { for: READ },
    'GET /metrics': { for: READ },
    'GET /v1/usage': { for: READ },
    'GET /v1/audit': { for: READ },
    'GET /v1/services': { for: READ },
    'GET /v1/services/:name/why': { for: READ, path: '/v1/services/demo_stuck/why' },
    'GET /v1/tasks': { for: READ, path: '/v1/tasks?all=true' },
    'GET /v1/progress': { for: READ, path: '/v1/progress?stack=demo' },
    'GET /v1/stacks/:name/history': { for: READ, path: '/v1/stacks/demo/history' },
    'GET /v1/logs': { for: READ, path: '/v1/logs?of=demo' },
    'GET /v1/nodes': { for: READ },
    'GET /v1/nodes/:name': { for: READ, path: '/v1/nodes/n1' },
    'GET /v1/nodes/:name/drain-plan': { for: READ, path: '/v1/nodes/n1/drain-plan' },
    'GET /v1/managers': { for: READ },
    'GET /v1/restore': { for: READ },
    'GET /v1/secrets': { for: READ },
    'GET /v1/configs': { for: READ },
    'GET /v1/volumes': { for: READ, path: '/v1/volumes?all=true' },
    'GET /v1/volume-moves': { for: READ },
    'GET /v1/volume-moves/:id': { for: READ, path: `/v1/volume-moves/${moveId}` },
    'GET /v1/networks': { for: READ },
    'GET /v1/addresses': { for: READ },
    'GET /v1/network-warnings': { for: READ },
    'GET /v1/stacks': { for: READ },
    'GET /v1/stats': { for: READ },
    'GET /v1/notifications': { for: READ },
    'GET /v1/outdated': { for: READ },
    'GET /v1/export': { for: READ, path: '/v1/export?of=demo', toAdmin: 'stack.exported' },
    'GET /v1/export/masked': { for: READ, path: '/v1/export/masked?of=demo' },

    'GET /v1/node/tasks/:id/files/:index': { for: NODE, path: `/v1/node/tasks/${taskId}/files/0`, tells: true },
    'GET /v1/node/images/:id': { for: NODE, path: `/v1/node/images/${image.id}` },
    'GET /v1/node/images/:id/layers': { for: NODE, path: `/v1/node/images/${image.id}/layers` },
    'PUT /v1/node/images/:id': {
      for: [...NODE, 'otherNode'],
      path: `/v1/node/images/${image.id}`,
      body: image.archive,
    },
    'GET /v1/node/registry-login': {
      for: NODE,
      path: `/v1/node/registry-login?image=${PRIVATE_IMAGE}`,
      tells: true,
      toOtherNodes: { status: 200, text: '{}' },
    },
    'PUT /v1/node/volume-transfers/:id': { for: NODE, path: transfer, body: Buffer.from('tar') },
    'GET /v1/node/volume-transfers/:id': { for: ['receiver'], path: transfer },

    'PUT /v1/node/leases/:id': { for: [...NODE, 'otherNode'], body: { isRunning: true } },

    'GET /v1/tokens': { for: ADMIN },
    'POST /v1/plan': { for: ADMIN, body: secretStack(2, image.id) },
    'POST /v1/rebalance/plan': { for: ADMIN, body: {} },
    'POST /v1/doctor': { for: ADMIN },
    'POST /v1/plan/change': { for: ADMIN, body: { action: 'restart', names: ['demo'] } },
    'POST /v1/update': { for: ADMIN, body: { names: ['demo'] } },
    'POST /v1/locate': { for: ADMIN, body: { stack: 'demo', hostname: 'n1', addresses: [], whereabouts } },
    'POST /v1/images/look-up': { for: ADMIN, body: { stack: 'demo', images: [] } },
    'POST /v1/layers/:digest/reserve': { for: ADMIN, path: `/v1/layers/${digestOf('layer')}/reserve` },
    'PUT /v1/layers/:digest': { for: ADMIN, path: `/v1/layers/${digestOf('layer')}`, body: Buffer.from('layer') },
    'POST /v1/images/:id/reserve': { for: ADMIN, path: `/v1/images/${image.id}/reserve` },

    'DELETE /v1/volumes/:name/move': { for: ADMIN, path: '/v1/volumes/spare/move', leaves: 'volume.move-undone' },
    'POST /v1/volumes': {
      for: ADMIN,
      body: { name: 'made', node: 'n1', options: { o: `password=${CANARY}-created` } },
      leaves: 'volume.created',
    },
    'DELETE /v1/volumes/:name': { for: ADMIN, path: '/v1/volumes/made', leaves: 'volume.removed' },
    'POST /v1/volumes/:name/move': {
      for: ADMIN,
      path: '/v1/volumes/spare/move',
      body: { to: 'n3' },
      leaves: 'volume.moving',
    },
    'POST /v1/unpin': {
      for: ADMIN,
      before: () => parts.loop.submit(({ state }) => state.pins.tables.pin.put(pin)),
      body: { name: pin.name },
      leaves: 'data.unpinned',
    },
    'PUT /v1/images/:id': { for: ADMIN, path: `/v1/images/${image.id}`, body: image.archive, leaves: 'image.sent' },
    'PUT /v1/secrets/:name': { for: ADMIN, body: content, leaves: 'secret.created' },
    'PUT /v1/configs/:name': { for: ADMIN, body: content, leaves: 'config.created' },
    'DELETE /v1/secrets/:name': { for: ADMIN, leaves: 'secret.removed' },
    'DELETE /v1/configs/:name': { for: ADMIN, leaves: 'config.removed' },
    'POST /v1/networks': { for: ADMIN, body: { name: 'x' }, leaves: 'network.created' },
    'DELETE /v1/networks/:name': { for: ADMIN, leaves: 'network.removed' },
    'POST /v1/addresses': {
      for: ADMIN,
      async before({ agents }) {
        const { fingerprint } = await manager.admin.call('GET', '/v1/nodes/n3');
        const facts = { hostname: 'n3', address: '127.0.0.1', fingerprint: { ...fingerprint, clusterNetwork: {} } };
        agents.n3.send({ type: 'facts', facts });
        await eventually(async () => (await manager.admin.call('GET', '/v1/nodes/n3')).network.subnet);
      },
      body: { address: '192.0.2.50' },
      leaves: 'address.added',
    },
    'DELETE /v1/addresses/:address': { for: ADMIN, path: '/v1/addresses/192.0.2.50', leaves: 'address.removed' },
    'PUT /v1/stacks/:name': {
      for: ADMIN,
      path: '/v1/stacks/demo',
      body: secretStack(2, image.id),
      leaves: 'service.updated',
    },
    'POST /v1/rollback': {
      for: ADMIN,
      before: () => deployIdle(['a']).then(() => deployIdle(['b'])),
      body: { name: 'x' },
      leaves: 'service.rolled-back',
    },
    'POST /v1/notifications': {
      for: ADMIN,
      body: { name: 'x', url: `${hook}/${CANARY}-url` },
      leaves: 'channel.added',
    },
    'POST /v1/notifications/:name/test': { for: ADMIN, leaves: 'channel.tested' },
    'DELETE /v1/notifications/:name': { for: ADMIN, leaves: 'channel.removed' },
    'PATCH /v1/nodes/:name': {
      for: ADMIN,
      path: '/v1/nodes/n2',
      body: { availability: 'pause' },
      leaves: 'node.pause',
    },
    'POST /v1/scale': { for: ADMIN, body: { replicas: { x_x: 9 } }, leaves: 'service.scaled' },
    'POST /v1/rebalance': {
      for: ADMIN,
      async before({ agents }) {
        const tasks = await manager.admin.call('GET', '/v1/tasks?of=x');
        const reports = tasks.map(({ id }) => ({ id, state: 'running', up: true }));
        for (const agent of Object.values(agents)) agent.send({ type: 'reports', reports });
        await eventually(async () => (await manager.admin.call('GET', '/v1/progress?stack=x')).verdict === 'converged');
        await manager.admin.call('PATCH', '/v1/nodes/n2', { availability: 'active' });
      },
      body: { names: ['x'] },
      leaves: 'service.rebalanced',
    },
    'POST /v1/services/:name/restart': { for: ADMIN, path: '/v1/services/x_x/restart', leaves: 'service.restarted' },
    'POST /v1/restart': { for: ADMIN, body: { names: ['x'] }, leaves: 'service.restarted' },
    'POST /v1/stop': { for: ADMIN, body: { names: ['x'] }, leaves: 'service.stopped' },
    'POST /v1/start': { for: ADMIN, body: { names: ['x'] }, leaves: 'service.started' },
    'DELETE /v1/stacks/:name': { for: ADMIN, leaves: 'service.removed' },
    'POST /v1/nodes/:name/empty': { for: ADMIN, path: '/v1/nodes/n3/empty', leaves: 'node.drain' },
    'PUT /v1/snapshots/setup': { for: ADMIN, body: repository, leaves: 'snapshot.set-up' },
    'GET /v1/snapshots': { for: READ },
    'GET /v1/snapshot-runs/:id': {
      for: READ,
      async before() {
        Object.assign(run, await manager.admin.call('POST', '/v1/snapshots', {}));
        await eventually(async () => (await manager.admin.call('GET', `/v1/snapshot-runs/${run.id}`)).state === 'done');
      },
      path: () => `/v1/snapshot-runs/${run.id}`,
    },
    'POST /v1/snapshots/restore': {
      for: ADMIN,
      async before() {
        const db = service({ mounts: [volume('data')], own: { standby: {} } });
        await manager.admin.call('PUT', '/v1/stacks/y', stackOf({ db }, 'y'));
        const heading = { cluster: 'c', id: 'aa', number: 1, node: 'n1', atMs: 0, pausedMs: 0, images: [] };
        const upload = { file: 'data.tar', host: 'n1', tags: tagsOfPart(heading, 1, part('data', ['y_db'])) };
        await new Restic(repository).save({ ...upload, stream: Readable.from('tar') }, new AbortController().signal);
      },
      body: { of: 'y' },
      leaves: 'snapshot.restoring',
    },
    'POST /v1/snapshots': { for: ADMIN, body: {}, leaves: 'snapshot.requested' },
    'POST /v1/snapshots/check': { for: ADMIN, leaves: 'snapshot.check-requested' },
    'DELETE /v1/snapshots/setup': { for: ADMIN, leaves: 'snapshot.disabled' },
    'POST /v1/services/:name/failover': {
      for: ADMIN,
      async before({ agents }) {
        const [{ id, node }] = await manager.admin.call('GET', '/v1/tasks?of=y');
        agents[node].send({ type: 'reports', reports: [{ id, state: 'running', up: true, containerId: 'c' }] });
        await eventually(() => parts.state.volumes.standbyOf('y_db')?.nodeId);
        const copy = { asOfMs: Date.now(), pausedMs: 0, sentBytes: 0, sources: [{ name: 'data', bytes: 0 }] };
        await parts.loop.submit(({ state: { volumes } }) =>
          volumes.tables.standby.put({ ...volumes.standbyOf('y_db'), copy }),
        );
      },
      path: '/v1/services/y_db/failover?force=true',
      leaves: 'standby.failover',
    },
    'POST /v1/tokens': { for: ADMIN, body: { kind: 'read', name: 'x' }, leaves: 'token.created' },
    'DELETE /v1/tokens/:name': { for: ADMIN, leaves: 'token.revoked' },
    'POST /v1/join': { for: ['agent'], body: { name: 'x', labels: {}, secret: newSecret() }, leaves: 'node.joined' },
    'DELETE /v1/nodes/:name': { for: ADMIN, leaves: 'node.removed' },
    'GET /v1/join/program': { for: ['agent'] },
    'GET /v1/node/program': { for: [...NODE, 'otherNode'] },
    'GET /v1/upgrade/program': { for: ADMIN },
    'POST /v1/upgrade': { for: ADMIN, leaves: 'upgrade.started' },
    'PUT /v1/upgrade': {
      for: ADMIN,
      // As if it were this very build, so that nothing restarts.
      before: () => vi.spyOn(program, 'programIdOf').mockResolvedValue('same'),
      body: smallPackage(),
      leaves: 'upgrade.started',
    },
    'GET /v1/backup': { for: ADMIN, tells: true, leaves: 'backup.taken' },
    'POST /v1/managers/join': {
      for: ['manager'],
      // As on etcd.
      before: () =>
        Object.assign(parts.peers, {
          allowsStandbys: true,
          forget: async () => {},
          list: () => [{ addresses: ['x'], role: 'down' }],
        }),
      tells: true,
      leaves: 'manager.joined',
    },
    'DELETE /v1/managers/:address': { for: ADMIN, leaves: 'manager.removed' },
    'POST /v1/restore/confirm': {
      for: ADMIN,
      before: () => parts.loop.submit(({ state }) => state.clusters.put({ ...state.cluster, restored })),
      leaves: 'cluster.restored',
    },
  };
}

async function walk() {
  const world = await clusterWithSecrets();
  const server = createServer((_request, response) => response.end()).listen(0, '127.0.0.1');
  onTestFinished(() => void server.close());
  await once(server, 'listening');
  const hook = `http://127.0.0.1:${server.address().port}`;
  const routes = Object.entries(routesOf(world, hook, await world.beginTransfer())).map(([name, route]) => {
    const [method, url] = name.split(' ');
    const { path = url.replaceAll(/:\w+/g, 'x'), body } = route;
    return {
      ...route,
      name,
      call: (role) => world.wire.ask(secrets[role], method, typeof path === 'string' ? path : path(), body),
    };
  });
  const secrets = { ...world.secrets, receiver: world.nodes.n2.secret };
  /** Also as base64, wherever in its three bytes the canary starts. */
  const hidden = [CANARY, 'Q0FOQVJZ', 'NBTkFS', 'DQU5BUl', 'PRIVATE KEY', ...Object.values(secrets).slice(2)];
  const expectClean = (text, where) =>
    expect(
      hidden.filter((each) => text.includes(each)),
      where,
    ).toEqual([]);
  return { ...world, routes, expectClean };
}

test('every route is classified, and refuses all whom it is not for without a change to the store', async () => {
  const { routes, secrets, stored, expectClean } = await walk();
  expect(routes.map(({ name }) => name).sort()).toEqual([...served].sort());
  // Otherwise each refusal would close the connection, and cost a new handshake.
  vi.spyOn(FailedLogins.prototype, 'note').mockReturnValue(false);
  const before = await stored();
  for (const { name, call, toOtherNodes, for: allowed } of routes.filter((route) => route.for !== ANYONE)) {
    const isForNodes = name.includes(' /v1/node/');
    for (const role of Object.keys(secrets).filter((each) => !allowed.includes(each))) {
      const isKnown = (isForNodes ? ['node', 'otherNode'] : TOKENS).includes(role);
      const answer = await call(role);
      expect(answer, `${name} as ${role}`).toMatchObject(isKnown ? (toOtherNodes ?? { status: 403 }) : { status: 401 });
      expectClean(answer.text, `${name} as ${role}`);
    }
  }
  expect(await stored()).toEqual(before);
});

test("a route changes nothing or leaves its token's name in the audit trail, and none shows a secret", async ({
  skip,
}) => {
  skip(LACKS_RESTIC, 'restic is not installed');
  // The whole program would take seconds to send, and has the words that are searched for in its code.
  vi.spyOn(program, 'programFiles').mockResolvedValue(['package.json']);
  const world = await walk();
  const { routes, stored, trail, expectClean, agents, taskId, manager, logged } = world;
  const reason = `failed to mount //nas/a, data: addr=nas,password=${CANARY}-cifs-1: denied; bad token "${CANARY}-logging-1"`;
  agents.n1.send({
    type: 'reports',
    reports: [{ id: taskId, state: 'running', containerId: 'c', restarts: 1, reason }],
  });
  await eventually(async () =>
    JSON.stringify(await manager.admin.call('GET', '/v1/tasks')).includes('failed to mount'),
  );
  expect(JSON.stringify(await stored())).toContain(`${CANARY}-environment`);

  for (const { name, call, before, leaves: toAll, tells, toAdmin, for: allowed } of routes) {
    await before?.(world);
    for (const role of allowed) {
      const [store, { length }] = [await stored(), await trail()];
      const { status, text } = await call(role);
      expect(status, `${name} as ${role}: ${text.slice(0, 300)}`).toBe(200);
      const leaves = toAll ?? (role === 'admin' && toAdmin);
      if (toAdmin && role === 'admin') expect(text.match(/CANARY-\w+/g)).toContain(`${CANARY}-environment`);
      else if (!tells) expectClean(text, name);
      if (name.includes('/node/') && tells) expect(text).toMatch(/CANARY|Q0FOQVJZ/);
      if (!leaves) {
        expect(await stored(), name).toEqual(store);
        continue;
      }
      const entries = (await trail()).slice(length);
      expect(entries, name).toContainEqual(expect.objectContaining({ type: leaves, actor: NAMES[role] }));
    }
    if (name !== 'PUT /v1/stacks/:name' && name !== 'POST /v1/restore/confirm') continue;
    // Now there are two versions of each secret to tell apart.
    for (const read of routes.filter((route) => route.for === READ))
      expectClean((await read.call('read')).text, read.name);
  }
  expectClean(JSON.stringify(logged), 'the log');
  for (const name of ['n2', 'n3']) expectClean(JSON.stringify(agents[name].messages), name);
}, 90_000);

test('each socket opens only for its own kind of credential', async () => {
  const { wire, secrets, stored } = await clusterWithSecrets();
  const allowed = { '/v1/agent': ['node', 'otherNode', 'removedNode'], '/v1/exec': ['admin'] };
  expect(Object.keys(allowed)).toEqual(Object.keys(SOCKETS));
  const before = await stored();
  for (const path of [...Object.keys(allowed), '/v1/events', '/constructor']) {
    for (const [role, secret] of Object.entries(secrets)) {
      const { status, messages, gone } = await wire.socket(secret, path);
      const refusal = path === '/v1/exec' && TOKENS.includes(role) ? 403 : 401;
      expect(status, `${path} as ${role}`).toBe(allowed[path]?.includes(role) ? 101 : refusal);
      if (status !== 101 || role !== 'removedNode') continue;
      await gone;
      expect(messages).toMatchObject([{ type: 'refused', code: 'removed' }]);
    }
  }
  expect(await stored()).toEqual(before);
});

const typesOf = (union) => union.options.map(({ shape }) => shape.type.value).sort();

test("no message of a node reaches another node's tasks, streams, calls or record", async () => {
  const { manager, wire, secrets, agents, nodes, taskId, stored, trail, beginTransfer } = await clusterWithSecrets();
  await beginTransfer();
  const exec = await wire.socket(secrets.admin, '/v1/exec');
  exec.send({ type: 'start', of: taskId, command: ['login', CANARY], environment: [`KEY=${CANARY}`] });
  const { stream: execStream } = await agents.n1.next(({ type }) => type === 'exec');
  expect((await trail()).at(-1)).toMatchObject({ type: 'task.exec', actor: 'ann', task: taskId });
  expect(JSON.stringify(await trail())).not.toContain(CANARY);
  const line = manager.admin.lines(`/v1/logs?of=${taskId}&follow=true&tail=0`).next();
  const { stream: logStream } = await agents.n1.next(({ type }) => type === 'logs');

  const output = (stream, text) => ({ type: 'output', stream, lines: [{ time: '', source: 'stdout', text }] });
  const everyStream = (make) => Array.from({ length: logStream }, (_, index) => make(index + 1));
  const { nodeId } = nodes.n1;
  const facts = { id: nodeId, name: 'n1', role: 'manager', hostname: 'n3', address: '127.0.0.1', fingerprint: {} };
  const { clusterId } = nodes.n3;
  const forged = {
    hello: [{ instance: 'first', version: '0.3.0', clusterId, epoch: 0, facts, taskIds: [taskId], nodeId }],
    heartbeat: [{ nodeId }],
    facts: [{ facts, nodeId }],
    reports: [{ reports: [{ id: taskId, state: 'failed', nodeId }] }],
    output: everyStream((stream) => output(stream, 'forged')),
    data: everyStream((stream) => ({ stream, source: 'stdout', data: 'AAAA' })),
    'input-ack': everyStream((stream) => ({ stream })),
    end: everyStream((stream) => ({ stream, error: 'forged', result: { volumes: [], paths: [] } })),
    'network-applied': [{ sequence: 1e9, nodeId }],
    goodbye: [{ nodeId }],
  };
  expect(Object.keys(forged).sort()).toEqual(typesOf(AgentMessage));
  const ofOthers = async () =>
    (await stored()).filter(({ key, value }) => !key.endsWith(nodes.n3.nodeId) && !value.includes('"node":"n3"'));
  const before = await ofOthers();
  const forger = await wire.socket(secrets.otherNode, '/v1/agent');
  for (const [type, messages] of Object.entries(forged)) for (const each of messages) forger.send({ ...each, type });
  await forger.gone;
  expect(await ofOthers()).toEqual(before);
  expect(await manager.admin.call('GET', '/v1/nodes/n3')).toMatchObject({ role: 'worker', agentVersion: '0.3.0' });
  expect(JSON.stringify(forger.messages)).not.toContain(CANARY);
  agents.n1.send(output(logStream, 'real'));
  expect((await line).value.text).toBe('real');

  // Nor can the client of one command name the stream of another.
  const toCommand = { ack: {}, input: { data: 'AAAA' }, 'input-end': {}, resize: { size: { rows: 1, columns: 1 } } };
  expect(Object.keys(toCommand)).toEqual(typesOf(ToCommand));
  agents.n1.send({ type: 'data', stream: execStream, source: 'stdout', data: 'BBBB' });
  await untilPasses(() => expect(exec.messages).toMatchObject([{ type: 'started' }, { data: 'BBBB' }]));
  agents.n1.messages.length = 0;
  for (const [type, rest] of Object.entries(toCommand)) {
    exec.send({ type, ...rest, stream: 999 });
    await agents.n1.next((message) => message.type === type && message.stream === execStream);
  }
});
