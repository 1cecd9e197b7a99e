import { expect, vi } from 'vitest';
import { Guard } from '../../../manager/api/guard/guard.ts';
import { entriesOf } from '../../../manager/store/codec.ts';
import { decodeToken } from '../../../shared/api/token.ts';
import { treeOf } from '../../../shared/model/secrets.ts';
import { eventually } from '../../support/eventually.ts';
import { runManager } from '../running.ts';
import { savedImage, tarOf } from '../workers/images/archives.ts';
import { on, service, stackOf, volume } from '../world.ts';
import { keepHeard, wireTo } from './wire.ts';

export const CANARY = 'CANARY';
export const PRIVATE_IMAGE = 'registry.invalid/app:1';

const FINGERPRINT = {
  platform: { os: 'linux', arch: 'amd64' },
  drivers: { docker: { detected: true, healthy: true } },
  networks: ['bridge'],
};

/** The canary is in every place of a spec where people put a password. A new version has a new one in each. */
export function secretStack(version, imageId, replicas = 1) {
  const mark = (where) => `${CANARY}-${where}-${version}`;
  const options = (where) => ({ password: mark(where) });
  const hook = { command: ['login', mark('hook')], environment: { KEY: mark('hook-environment') } };
  const app = service({
    image: PRIVATE_IMAGE,
    replicas,
    placement: on('n1'),
    command: ['serve', mark('command')],
    entrypoint: [mark('entrypoint')],
    environment: { PASSWORD: mark('environment') },
    labels: { 'proxy.basicauth': mark('label') },
    healthcheck: { test: ['CMD', mark('healthcheck')] },
    logging: { options: { 'splunk-token': mark('logging') } },
    files: [{ kind: 'secret', name: 'key', target: '/run/secrets/key' }],
    mounts: [volume('share', { driverOptions: { type: 'cifs', o: `addr=nas,password=${mark('cifs')}` } })],
    networks: [{ name: 'demo_default', aliases: [], driverOptions: options('network'), labels: options('labels') }],
    settings: { postStart: [hook], preStop: [hook], annotations: options('note'), storageOptions: options('storage') },
  });
  const csi = { type: 'csi', plugin: 'nas', volumeId: 'v1', accessMode: 'single-node-writer', target: '/v' };
  const stuck = service({
    environment: { PASSWORD: mark('pending') },
    mounts: [{ ...csi, mountFlags: [`password=${mark('flag')}`], context: options('context') }],
    deviceRequests: [{ name: 'gpu', count: 1, options: options('device') }],
  });
  const imageSource = { shipped: [{ id: imageId, platform: 'linux/amd64' }] };
  const built = service({ image: 'built:1', imageSource, placement: on('n1') });
  return {
    ...stackOf({ app, stuck, built }),
    contents: { 'secret:key': treeOf(Buffer.from(mark('secret'))) },
    logins: { 'registry.invalid': { username: mark('user'), password: mark('login') } },
  };
}

/** Answers what the manager asks of a node with these volumes, but never finishes a copy. */
function answerCalls(agent, volumes) {
  const results = {
    'volumes.stock': () => ({ volumes: volumes.map((name) => ({ name, driver: 'local', isLocal: true })), paths: [] }),
    'volumes.anonymous': () => [],
    'network.check-address': () => ({ isOnLan: true, hasKeepalived: true }),
    'volumes.create': ({ volume }) => volumes.push(volume) && {},
    'volumes.remove': ({ volume }) => ({ wasThere: volumes.splice(volumes.indexOf(volume), 1).length > 0 }),
    'volumes.discard': () => ({}),
    'staging.measure': () => ({ obstacle: 'rsync is not installed', sources: [] }),
    'staging.check': () => ({ isWhole: true }),
    'staging.discard': () => ({}),
    'volumes.examine': () => ({
      found: { driver: 'local', hasOptions: false, labels: {} },
      running: [],
      reachesFiles: true,
    }),
  };
  const answer = ({ type, stream, name, params, follow }) => {
    if (type === 'logs' && !follow) agent.send({ type: 'end', stream });
    if (type !== 'call' || /^volumes\.(send|receive)$/.test(name)) return;
    agent.send({ type: 'end', stream, ...(results[name] ? { result: results[name](params) } : { error: 'no' }) });
  };
  agent.messages.forEach(answer);
  agent.ws.on('message', (data) => answer(JSON.parse(data)));
}

/** A running manager's state, loop, peers and clock, taken from its guard. */
export async function partsOf(manager) {
  const spy = vi.spyOn(Guard.prototype, 'admitToken');
  await manager.admin.call('GET', '/v1/cluster');
  const [{ parts }] = spy.mock.contexts;
  spy.mockRestore();
  return parts;
}

/** A manager with a stack full of secrets on n1, nothing on n2 and n3, and a credential of every kind. */
export async function clusterWithSecrets({ layer = 'bytes' } = {}) {
  const logged = [];
  const note = (...args) => logged.push(args);
  const manager = await runManager({
    nodeTimeoutMs: 600_000,
    log: { debug: note, info: note, warn: note, error: note },
  });
  const parts = await partsOf(manager);
  const wire = wireTo(manager.addresses[0]);
  const secretOf = async (kind, more) => decodeToken(await manager.token(kind, more)).secret;
  const [nodes, agents] = [{}, {}];
  for (const name of ['n1', 'n2', 'n3', 'gone']) nodes[name] = await manager.join(name);
  await manager.admin.call('DELETE', '/v1/nodes/gone');
  for (const name of ['n1', 'n2', 'n3']) {
    const facts = { hostname: name, address: '127.0.0.1', fingerprint: FINGERPRINT };
    agents[name] = await manager.connect(nodes[name], { facts });
    keepHeard(agents[name]);
    answerCalls(agents[name], name === 'n1' ? ['spare'] : []);
  }
  const secrets = {
    none: undefined,
    wrong: 'wrong',
    expired: await secretOf('admin', { ttlMs: 1 }),
    revoked: await secretOf('admin', { name: 'former' }),
    removedNode: nodes.gone.secret,
    read: await secretOf('read', { name: 'rita' }),
    admin: await secretOf('admin', { name: 'ann' }),
    agent: await secretOf('agent', { name: 'joiner' }),
    manager: await secretOf('manager', { name: 'standby' }),
    node: nodes.n1.secret,
    otherNode: nodes.n3.secret,
  };
  await manager.admin.call('DELETE', '/v1/tokens/former');

  const { id, files } = savedImage(layer);
  const image = { id, archive: await tarOf(files) };
  await wire.ask(manager.credential.secret, 'PUT', `/v1/images/${id}`, image.archive);
  await manager.admin.call('PUT', '/v1/stacks/demo', secretStack(1, id));
  const listed = await manager.admin.call('GET', '/v1/tasks');
  const tasks = listed.filter(({ node }) => node === 'n1');
  expect(tasks, JSON.stringify(listed)).toHaveLength(2);
  const reports = tasks.map(({ id }) => ({ id, state: 'running', up: true, containerId: 'c' }));
  agents.n1.send({ type: 'reports', reports });
  await eventually(async () => (await manager.admin.call('GET', '/v1/tasks?node=n1')).every(({ up }) => up));
  await manager.admin.call('GET', '/v1/volumes');

  return {
    ...{ manager, parts, wire, nodes, agents, secrets, secretOf, image, logged },
    taskId: tasks.find(({ service }) => service === 'demo_app').id,
    stored: () => parts.loop.read((state) => [...entriesOf(state)].sort((a, b) => (a.key < b.key ? -1 : 1))),
    trail: () => parts.loop.read((state) => [...state.audit.values()]),
    /** Begins to move `spare` from n1 to n2. */
    async beginTransfer() {
      const move = await manager.admin.call('POST', '/v1/volumes/spare/move', { to: 'n2' });
      const { params } = await agents.n1.next(({ name }) => name === 'volumes.send');
      return { moveId: move.id, transfer: `/v1/node/volume-transfers/${params.transfer}` };
    },
  };
}
