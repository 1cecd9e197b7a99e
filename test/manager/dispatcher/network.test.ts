import fc from 'fast-check';
import { expect, test } from 'vitest';
import { CHUNK_TASKS } from '../../../manager/core/chunks.ts';
import { recordDown } from '../../../manager/core/commands/agents.ts';
import { changeNode, removeNode } from '../../../manager/core/commands/nodes.ts';
import { deployStack } from '../../../manager/core/commands/stacks.ts';
import { addFloatingAddress } from '../../../manager/core/network/floating.ts';
import { endpointOf } from '../../../manager/core/network/listings.ts';
import { holdsAddress } from '../../../manager/core/state/network.ts';
import { Dispatcher } from '../../../manager/dispatcher/dispatcher.ts';
import { FEW_NODES, PAUSE_MS_PER_NODE } from '../../../manager/dispatcher/network/deltas.ts';
import { APPLY_TIMEOUT_MS, LINGER_MS } from '../../../manager/dispatcher/network/draining.ts';
import { endpointNamesOf } from '../../../manager/dispatcher/network/endpoint-names.ts';
import { Loop } from '../../../manager/loop.ts';
import { Life, Time } from '../../../scripts/sim/fakes/time.ts';
import { VERSION } from '../../../shared/util/version.ts';
import { able, net, networked, on, unable, worldOf } from '../core/network/support.ts';
import { quiet } from '../running.ts';
import { port, stackOf } from '../world.ts';

/** Keeps what it is told, and runs and stops tasks at once. It applies the network unless it is `slow`. */
class Agent {
  messages = [];
  tasks = new Map();
  known = { peers: new Map(), services: new Map(), endpoints: new Map() };
  slow = false;
  version = VERSION;

  constructor(rig, name) {
    Object.assign(this, { rig, name });
  }

  connect(changes = {}) {
    const { id, fingerprint } = this.rig.world.node(this.name);
    const facts = { hostname: this.name, address: '10.0.0.1', fingerprint: { ...fingerprint, ...changes } };
    const link = this.rig.dispatcher.accept(id, { send: (message) => this.hear(link, message), close() {} });
    this.link = link;
    const networkDigest = this.remembers ? this.network().at(-1)?.digest : undefined;
    link.receive({
      type: 'hello',
      instance: 'a',
      version: this.version,
      clusterId: 'seed',
      epoch: 0,
      facts,
      taskIds: [],
      networkDigest,
    });
  }

  disconnect() {
    this.link?.closed();
    this.link = undefined;
  }

  apply() {
    this.link.receive({ type: 'network-applied', sequence: this.network().at(-1).sequence });
  }

  network() {
    return this.messages.filter(({ type }) => type === 'network');
  }

  hear(link, message) {
    this.messages.push(message);
    const say = (answer) => this.rig.time.after(1, () => link === this.link && link.receive(answer));
    if (message.type === 'network') {
      for (const [kind, key] of Object.entries({ peers: 'nodeId', services: 'name', endpoints: 'taskId' })) {
        if (message.full) this.known[kind].clear();
        for (const gone of message.removed[kind]) this.known[kind].delete(gone);
        for (const entry of message[kind]) this.known[kind].set(entry[key], entry);
      }
      if (!this.slow) say({ type: 'network-applied', sequence: message.sequence });
    } else if (message.type === 'call') {
      if (this.answer) say({ type: 'end', stream: message.stream, ...this.answer });
    } else if (message.type === 'assignments') {
      if (message.full) this.tasks = new Map([...this.tasks].filter(([id]) => message.keep?.includes(id)));
      for (const id of message.removed) this.tasks.delete(id);
      for (const task of message.tasks) this.tasks.set(task.id, task);
      const reportOf = ({ id, desired }) => {
        const state = { ready: 'assigned', running: 'running', shutdown: 'shutdown' }[desired];
        return { id, state, prepared: true, up: state === 'running' };
      };
      if (!this.isMute) say({ type: 'reports', reports: message.tasks.map(reportOf) });
    }
  }

  serving() {
    return [...this.known.endpoints.values()].filter(({ isServing }) => isServing).map(({ taskId }) => taskId);
  }
}

/** The real loop and dispatcher on a clock that the test moves. */
class Rig {
  time = new Time();

  async start(nodes = [able('n1'), able('n2'), able('n3')]) {
    this.world = worldOf(nodes);
    this.agents = nodes.map(({ name }) => new Agent(this, name));
    const beat = () => {
      for (const agent of this.agents) agent.link?.receive({ type: 'heartbeat' });
      this.time.after(500, beat);
    };
    beat();
    this.startManager();
    for (const agent of this.agents) agent.connect();
    await this.time.pass(10);
    return this;
  }

  startManager() {
    if (this.clock) this.clock.isAlive = false;
    this.dispatcher?.stop();
    for (const agent of this.agents) agent.link = undefined;
    this.clock = new Life(this.time);
    const { state, random } = this.world;
    const parts = { state, clock: this.clock, log: quiet };
    this.loop = new Loop({ ...parts, random, store: { commit: async () => {} } });
    this.dispatcher = new Dispatcher({ ...parts, loop: this.loop, nodeTimeoutMs: 3_600_000, managers: [] });
  }

  async do(command, ...args) {
    await this.loop.submit((tx) => command(tx, ...args, 'test'));
    await this.time.pass(10);
  }

  deploy(services, stack = 'demo') {
    return this.do(deployStack, stackOf(services, stack));
  }
}

const web = (keys = {}) => ({ web: networked({ ports: [port(80)], placement: on('n1'), ...keys }) });

/** A task that every node sends connections to, and that has just been scaled away while n3 is slow to answer. */
async function leaving() {
  const rig = await new Rig().start();
  const [n1, , n3] = rig.agents;
  await rig.deploy(web());
  const [id] = n3.serving();
  n3.slow = true;
  await rig.deploy(web({ replicas: 0 }));
  return { rig, n1, n3, id, isTold: () => n1.tasks.get(id)?.desired !== 'running' };
}

test('a node gets the network before its tasks, and one that has not joined is taken off it', async () => {
  const rig = await new Rig().start([able('n1'), able('n2', { mtu: 1400 }), unable('n3')]);
  const [n1, , n3] = rig.agents;
  await rig.deploy(web());
  const types = n1.messages.map(({ type }) => type);
  expect(types.slice(0, 5)).toEqual(['welcome', 'network', 'assignments', 'network', 'assignments']);
  expect(n1.network()[0]).toMatchObject({
    full: true,
    settings: {
      range: '10.212.0.0/14',
      serviceRange: '10.215.192.0/18',
      subnet: '10.212.0.0/24',
      port: 7373,
      mtu: 1270,
      encryption: 'required',
    },
    peers: [{ subnet: '10.212.1.0/24' }],
  });
  expect(n3.network()).toMatchObject([{ full: true, settings: undefined, peers: [], endpoints: [] }]);

  n3.connect(able('n3', { mtu: 1300 }));
  await rig.time.pass(10);
  expect(n3.network().at(-1)).toMatchObject({ full: true, settings: { subnet: '10.212.2.0/24' }, endpoints: [{}] });
  expect(n1.network().at(-1)).toMatchObject({
    full: false,
    settings: { mtu: 1170 },
    peers: [{ subnet: '10.212.2.0/24' }],
  });
});

test('one more task is one endpoint, to the nodes on its network and to no other', async () => {
  const rig = await new Rig().start();
  const file = (replicas) => ({
    a: networked({ replicas, placement: on('n1') }),
    b: networked({ placement: on('n2') }),
  });
  await rig.deploy(file(50));
  for (const agent of rig.agents) agent.messages = [];
  await rig.deploy(file(51));
  const sent = rig.agents.map((agent) => agent.network().map(({ endpoints }) => endpoints.map((one) => one.isServing)));
  expect(sent).toEqual([[[false], [true]], [[false], [true]], []]);
});

test('a task is told to stop only when every node has let go of it, and a moment after that', async () => {
  const { rig, n3, isTold } = await leaving();
  expect(rig.agents.flatMap((agent) => agent.serving())).toEqual([]);
  await rig.time.pass(APPLY_TIMEOUT_MS / 2);
  n3.apply();
  await rig.time.pass(LINGER_MS - 1);
  expect(isTold()).toBe(false);
  await rig.time.pass(1);
  expect(isTold()).toBe(true);
});

test.each([
  ['says so too', true, (n3) => n3.apply()],
  ['has a request under way', false, (n3) => Object.assign(n3, { answer: { result: false } }).apply()],
  ['fails to look', false, (n3) => Object.assign(n3, { answer: { error: 'no' } }).apply()],
  ['does not answer', false, (n3) => Object.assign(n3, { answer: undefined }).apply()],
  ['is too old to be asked', false, (n3) => Object.assign(n3, { version: '0.5.0', slow: false }).connect()],
  ['has not confirmed the change', false, (_, rig) => rig.time.pass(APPLY_TIMEOUT_MS)],
])(
  'when two nodes have no request under way, and the third %s, the moment is skipped: %s',
  async (_, isSkipped, act) => {
    const { rig, n3, isTold } = await leaving();
    for (const agent of rig.agents) agent.answer = { result: true };
    await act(n3, rig);
    await rig.time.pass(LINGER_MS / 2);
    expect(isTold()).toBe(isSkipped);
    await rig.time.pass(LINGER_MS);
    expect(isTold()).toBe(true);
  },
);

test('a node that never answers holds a stop up for a bounded time', async () => {
  const { rig, isTold } = await leaving();
  await rig.time.pass(APPLY_TIMEOUT_MS);
  expect(isTold()).toBe(false);
  await rig.time.pass(LINGER_MS);
  expect(isTold()).toBe(true);
});

test.each(['agents', 'manager'])('a stop stays held back when the %s start anew', async (what) => {
  const { rig, n1, n3, id, isTold } = await leaving();
  if (what === 'manager') rig.startManager();
  for (const agent of rig.agents) agent.connect();
  await rig.time.pass(2 * LINGER_MS);
  expect([n1.messages.findLast(({ type }) => type === 'assignments').keep, isTold()]).toEqual([[id], false]);
  n3.apply();
  await rig.time.pass(LINGER_MS);
  expect(isTold()).toBe(true);
});

test("a manager's restart takes nothing out of service, though the task's node has yet to connect", async () => {
  const rig = await new Rig().start();
  const n2 = rig.agents[1];
  await rig.deploy(web());
  rig.startManager();
  n2.connect();
  await rig.time.pass(10_000);
  expect([n2.network().at(-1).full, n2.serving().length]).toEqual([true, 1]);
});

test('a node that gives back its digest is sent the network again only if that has changed', async () => {
  const rig = await new Rig().start();
  const [, n2, n3] = rig.agents;
  await rig.deploy(web());
  n2.remembers = n3.remembers = true;
  rig.startManager();
  n2.connect();
  await rig.time.pass(10);
  expect(n2.network().at(-1)).toMatchObject({ sequence: 1, full: false, peers: [], services: [], endpoints: [] });

  await rig.deploy(web({ ports: [port(81)] }));
  n3.connect();
  await rig.time.pass(10);
  expect(n3.network().findLast(({ sequence }) => sequence === 1).full).toBe(true);
  expect(n3.known).toEqual({ ...n2.known, peers: n3.known.peers });
});

test('deltas that follow a message to many nodes wait and are merged, but never behind a task or a stop', async () => {
  const count = 4 * FEW_NODES;
  const rig = await new Rig().start(Array.from({ length: count }, (_, index) => able(`n${index + 1}`)));
  const [n1, n2] = rig.agents;
  await rig.time.pass(1000);
  n2.messages = [];
  await rig.deploy(web());
  await rig.deploy(web({ replicas: 2 }));
  expect([n2.network().length, n1.known.endpoints.size]).toEqual([1, 2]);
  await rig.time.pass(count * PAUSE_MS_PER_NODE);
  expect([n2.network().length, n2.serving().length]).toEqual([2, 2]);
  await rig.deploy(web({ replicas: 1 }));
  expect(n2.serving()).toHaveLength(1);
});

test('the tasks of a deploy that is made in chunks reach a node in one message, after their endpoints', async () => {
  const rig = await new Rig().start(Array.from({ length: 10 }, (_, index) => able(`n${index + 1}`)));
  for (const agent of rig.agents) Object.assign(agent, { messages: [], isMute: true });
  const large = networked({ replicas: 0.6 * CHUNK_TASKS });
  await rig.deploy({ a: large, b: large, c: large });
  for (const { messages, tasks, known } of rig.agents) {
    expect(messages.map(({ type }) => type).filter((type) => type !== 'heartbeat')).toEqual(['network', 'assignments']);
    expect([tasks.size, known.endpoints.size]).toEqual([0.18 * CHUNK_TASKS, 1.8 * CHUNK_TASKS]);
  }
});

test("another stack's task does not wait for a large deploy's last chunk", async () => {
  const rig = await new Rig().start(Array.from({ length: 10 }, (_, index) => able(`n${index + 1}`)));
  for (const agent of rig.agents) agent.isMute = true;
  const large = networked({ replicas: 0.6 * CHUNK_TASKS });
  const [n1, n2] = rig.agents;
  await rig.loop.submit((tx) => deployStack(tx, stackOf({ a: large, b: large, c: large }), 'test'));
  const seen = rig.loop
    .submit((tx) => deployStack(tx, stackOf({ web: networked({ placement: on('n1') }) }, 'small'), 'test'))
    .then(() => [rig.loop.postponed.size, [...n1.tasks.values()].at(-1).service, n2.tasks.size]);
  await rig.time.pass(10);
  expect(await seen).toEqual([1, 'small_web', 0]);
  expect(n2.tasks.size).toBe(0.18 * CHUNK_TASKS);
});

test('the tasks of a node that is down are out of service until it has said how they are', async () => {
  const rig = await new Rig().start();
  const [n1, n2] = rig.agents;
  await rig.deploy(web({ mode: 'global' }));
  n1.disconnect();
  await rig.do(recordDown, rig.world.node('n1').id);
  expect(n2.serving()).toEqual([]);
  n1.isMute = true;
  n1.connect();
  await rig.time.pass(10);
  expect(n2.serving()).toEqual([]);
  n1.link.receive({ type: 'reports', reports: [] });
  await rig.time.pass(10);
  expect(n2.serving()).toHaveLength(1);
});

/** Reports a task of n1's as running, and healthy or not yet. */
async function report(rig, id, status) {
  const reports = [{ id, state: 'starting', prepared: true, started: true, ...status }];
  rig.agents[0].link.receive({ type: 'reports', reports });
  await rig.time.pass(10);
}

test("a task that doesn't listen yet serves only while no other does", async () => {
  const rig = await new Rig().start();
  const [n1, n2] = rig.agents;
  n1.isMute = true;
  await rig.deploy(web({ replicas: 3 }));
  const [first, second] = n1.tasks.keys();
  const servingAfter = (id, awaitsListener) =>
    report(rig, id, { state: 'running', up: true, awaitsListener }).then(() => n2.serving().sort());
  expect(await servingAfter(first, true)).toEqual([first]);
  expect(await servingAfter(second, undefined)).toEqual([second]);
  expect(await servingAfter(first, undefined)).toEqual([first, second].sort());
});

test('while no task of a service is healthy, those that run serve', async () => {
  const rig = await new Rig().start();
  const [n1, n2] = rig.agents;
  n1.isMute = true;
  await rig.deploy(web({ replicas: 3 }));
  const [first, second] = n1.tasks.keys();
  const servingAfter = (id, status) => report(rig, id, status).then(() => n2.serving().sort());
  expect(await servingAfter(first, { awaitsHealth: true })).toEqual([first]);
  expect(await servingAfter(second, { awaitsHealth: true })).toEqual([first, second].sort());
  expect(await servingAfter(first, { state: 'running', up: true })).toEqual([first]);
  expect(await servingAfter(first, { state: 'running', exitCode: 1 })).toEqual([second]);

  rig.startManager();
  for (const agent of rig.agents) agent.connect();
  await rig.time.pass(10);
  expect(n2.serving()).toEqual([second]);

  n2.slow = true;
  await rig.deploy(web({ replicas: 0 }));
  expect([n2.serving(), n1.tasks.get(second).desired]).toEqual([[], 'running']);
});

test("an endpoint has the names that Compose and Swarm give its container, and none that an agent can't read", async () => {
  const rig = await new Rig().start();
  const [n1, n2] = rig.agents;
  n1.isMute = true;
  const externalLinks = ['legacy:db', `${'x'.repeat(300)}:long`];
  await rig.deploy(web({ settings: { hostname: 'w{{.Task.Slot}}', domainname: 'lan', externalLinks } }));
  const [id] = n1.tasks.keys();
  await report(rig, id, { containerId: '0123456789abcdef' });
  expect(n2.known.endpoints.get(id)).toMatchObject({
    names: ['demo-web-1', 'demo_web_1', `demo_web.1.${id}`, '0123456789ab', 'w1'],
    fullHostname: 'w1.lan',
    links: [{ alias: 'db', name: 'legacy' }],
  });
});

test('whatever happens, the changes that a node has been sent add up to exactly what it needs', async () => {
  const agentIndex = fc.nat(2);
  const step = fc.oneof(
    {
      weight: 4,
      arbitrary: fc.record({
        stack: fc.nat(2),
        replicas: fc.nat(3),
        networks: fc.subarray(['a', 'b', 'c']),
        published: fc.option(fc.integer({ min: 80, max: 81 }), { freq: 2 }),
      }),
    },
    fc.record({ reconnect: agentIndex }),
    fc.record({ away: agentIndex }),
    fc.record({ node: agentIndex, availability: fc.constantFrom('drain', 'active') }),
    fc.record({ waitMs: fc.constantFrom(1200, 8000) }),
    fc.constant({ remove: 'n4' }),
  );
  const sorted = (entries) => [...entries].map((entry) => JSON.stringify(entry)).sort();
  const check = async (steps) => {
    const rig = await new Rig().start(['n1', 'n2', 'n3', 'n4'].map((name) => able(name)));
    const { state } = rig.world;
    rig.agents[0].remembers = rig.agents[1].remembers = true;
    for (const { stack, replicas, networks, published, reconnect, away, node, availability, waitMs, remove } of steps) {
      const ports = published ? [port(published)] : undefined;
      const app = networks && networked({ replicas, ports, networks: networks.map((name) => net(name)) });
      if (app)
        await rig.deploy({ app }, `s${stack}`).catch((error) => expect(error.message).toContain("can't publish"));
      if (availability) await rig.do(changeNode, `n${node + 1}`, { availability });
      if (remove && rig.world.node(remove)) await rig.do(removeNode, remove, true);
      rig.agents[reconnect]?.connect();
      rig.agents[away]?.disconnect();
      await rig.time.pass(waitMs ?? 10);

      const endpoints = [...state.tasks.values()]
        .filter(holdsAddress)
        .map((task) => ({ ...endpointOf(state, task), ...endpointNamesOf(task) }));
      for (const { name, known } of rig.agents.slice(0, 3).filter(({ link }) => link)) {
        const own = endpoints.filter(({ nodeId }) => nodeId === rig.world.node(name).id).flatMap((one) => one.networks);
        const isNeeded = (entry) =>
          entry.ports.length > 0 || entry.networks.some((one) => own.includes(one.name ?? one));
        expect(sorted(known.endpoints.values())).toEqual(sorted(endpoints.filter(isNeeded)));
        expect(sorted(known.services.values())).toEqual(sorted([...state.network.listings.values()].filter(isNeeded)));
        expect(known.peers.size).toBe(state.nodes.size - 1);
      }
    }
  };
  await fc.assert(fc.asyncProperty(fc.array(step, { minLength: 5, maxLength: 20 }), check), { seed: 6, numRuns: 60 });
}, 60_000);

test('nodes are told of a new key and of a floating address, and a drained one that it is drained', async () => {
  const rig = await new Rig().start();
  const [n1, n2] = rig.agents;
  const publicKey = `${'A'.repeat(43)}=`;
  n2.connect({ clusterNetwork: able('n2', { publicKey }).clusterNetwork });
  await rig.time.pass(10);
  await rig.do(addFloatingAddress, '192.168.1.50');
  await rig.do(changeNode, 'n2', { availability: 'drain' });
  const settingsOf = (agent) => agent.network().findLast(({ settings }) => settings).settings;
  const floating = [{ address: '192.168.1.50', routerId: 50 }];
  expect([n1, n2].map(settingsOf)).toMatchObject([
    { floating, isDrained: undefined },
    { floating, isDrained: true },
  ]);
  expect(n1.known.peers.get(rig.world.node('n2').id)).toMatchObject({ publicKey });
});

test('an agent that is downgraded while it has tasks is told no peer, since it would send to them in plain text', async () => {
  const rig = await new Rig().start();
  const [n1] = rig.agents;
  await rig.deploy(web());
  n1.version = '0.6.0';
  n1.connect();
  await rig.time.pass(10);
  expect([n1.known.peers.size, n1.known.endpoints.size]).toEqual([0, 1]);
});
