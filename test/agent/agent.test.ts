import { describe, expect, test } from 'vitest';
import { HandshakeRefused } from '../../agent/connection/wire.ts';
import { encodeToken } from '../../shared/api/token.ts';
import { Unreachable } from '../../shared/client/dial.ts';
import { STREAM_WINDOW } from '../../shared/protocol/messages.ts';
import { InputError, Refusal } from '../../shared/util/errors.ts';
import { task } from './support/builders.ts';
import { connected, set, TOKEN, WELCOME, world } from './support/world.ts';

const never = (signal) =>
  new Promise((_, reject) => signal.addEventListener('abort', () => reject(new Error('no answer'))));

describe('joining', () => {
  test('saves its secret first, and repeats a join with the same one, after a restart too', async () => {
    const it = world();
    const secrets = [];
    it.postJoin.mockImplementation(async (_credential, { secret, name }) => {
      secrets.push(secret, it.saved().secret);
      if (it.clock.timeMs < 5000) throw new Unreachable('no answer');
      return { clusterId: 'c1', nodeId: 'id', name };
    });
    await it.start();
    await it.clock.advance(1000);
    await it.start();
    await it.clock.advance(6000);
    expect(new Set(secrets).size).toBe(1);
    expect(it.saved()).toMatchObject({ clusterId: 'c1', name: 'host', secret: secrets[0] });
    expect(it.log.lines.join()).not.toContain(secrets[0]);
  });

  test('fails with the message of a refusal', async () => {
    const it = world();
    it.postJoin.mockRejectedValue(new Refusal('conflict', 'that name is taken'));
    await it.start();
    expect((await it.agent.failed).message).toBe('that name is taken');
  });

  test.each([
    [{}, /has not joined/],
    [{ join: 'nonsense' }, /not a whole Berth token/],
    [{ join: TOKEN, name: 'a b' }, /give --name/],
    [{ join: TOKEN, labels: { 'a b': 'c' } }, /^label "a b": a label key/],
    [{ join: TOKEN, advertise: '10.0.0.1:80' }, /with no port/],
  ])('refuses the settings %j and saves nothing', async (settings, message) => {
    const it = world();
    await expect(it.start(settings)).rejects.toThrow(message);
    expect(it.state.writes).toBe(0);
  });

  test('is done once: later starts need no token, and refuse another cluster or name', async () => {
    const it = await connected();
    await it.start({ managers: ['first:1'] });
    expect(it.dials.at(-1).managers).toEqual(['first:1', 'm1:7373']);
    await it.start({ join: encodeToken({ managers: ['moved:1'], caHash: 'ca', secret: 'x' }) });
    expect(it.dials.at(-1).managers).toEqual(['m1:7373', 'moved:1']);
    expect(it.postJoin).toHaveBeenCalledOnce();
    const foreign = encodeToken({ managers: ['m:1'], caHash: 'other', secret: 'x' });
    await expect(it.start({ join: foreign })).rejects.toThrow(/different cluster/);
    await expect(it.start({ name: 'other' })).rejects.toThrow(/joined as "host"/);
  });

  test.each([
    ['{"secret": "s3cret', /identity.json is damaged/],
    ['{"format": 2}', /later release/],
  ])('names an identity file that it cannot read: %s', async (text, message) => {
    const it = world();
    it.state.files.set('identity.json', text);
    await expect(it.start()).rejects.toSatisfy((error) => error instanceof InputError && message.test(error.message));
  });
});

describe('the connection', () => {
  test('says hello with its facts and tasks, and a hung probe or engine delays it by two seconds at most', async () => {
    const it = await connected(task('a'));
    expect(it.transports[0].sent[0].facts).toMatchObject({
      address: '10.0.0.5',
      fingerprint: { cpus: 2, engine: { reachable: true }, attributes: { 'engine.version': '20.10.24' } },
    });
    it.probes.hung = { covers: ['devices'], find: () => new Promise(() => undefined) };
    it.engine.delayMs = () => 1e9;
    await it.start({ advertise: 'node.example' });
    await it.clock.advance(2000);
    expect(it.transports[1].sent).toMatchObject([
      { type: 'hello', epoch: 1, taskIds: ['a'], facts: { address: 'node.example' } },
    ]);
  });

  test('sends heartbeats on time and when probed, skips unknown messages, and writes nothing while idle', async () => {
    const it = await connected(task('a'));
    const { writes } = it.state;
    for (let beat = 0; beat < 20; beat++) {
      await it.clock.advance(1000);
      await it.say({ type: 'heartbeat' }, { type: 'from-the-future' }, { type: 'managers', managers: [] });
    }
    await it.say({ type: 'heartbeat', probe: true });
    expect([it.transports[0].of('heartbeat').length, it.dials.length, it.state.writes]).toEqual([21, 1, writes]);
  });

  test('reports an engine outage once, and says goodbye without stopping a container or leaving a timer', async () => {
    const it = await connected(task('a'));
    await it.agent.stop();
    expect(it.transports[0].sent.at(-1)).toEqual({ type: 'goodbye' });
    expect([it.engine.running(), it.clock.timers.size]).toEqual([['a'], 0]);
    await it.start({});
    await it.say(WELCOME, set([]));
    it.engine.goDown();
    await it.clock.advance(1900);
    expect(it.transports[1].of('facts').map(({ facts }) => facts.fingerprint.engine.error)).toEqual([
      'it closed the connection',
      'no socket',
    ]);
  });

  test('is replaced by a new one when it stays silent, even if the first dials were lost', async () => {
    const it = await connected(task('a'));
    it.connect = (signal) => (it.clock.timeMs < 4000 ? never(signal) : undefined);
    await it.clock.advance(3999);
    expect(it.transports.map(({ isOpen }) => isOpen)).toEqual([true]);
    await it.clock.advance(750);
    expect(it.transports.map(({ isOpen }) => isOpen)).toEqual([false, true]);
    await it.say(WELCOME, set([task('a')]));
    expect(it.transports[1].sent).toMatchObject([{ instance: 'run1' }, { reports: [{ id: 'a', up: true }] }]);
  });

  test('is kept if it responds before the new one has connected', async () => {
    const it = await connected();
    it.connect = never;
    await it.clock.advance(3000);
    await it.say({ type: 'heartbeat' });
    expect(it.dials.slice(1).map(({ signal }) => signal.aborted)).toEqual([true, true]);
    expect(it.transports[0].isOpen).toBe(true);
  });

  test('is soon raced again if it responds after a silence but answers no heartbeat', async () => {
    const it = await connected();
    it.connect = never;
    await it.clock.advance(3000);
    await it.say(set([], { full: false, sequence: 2 }));
    await it.clock.advance(1000);
    expect(it.dials.at(-1).atMs).toBe(4000);
  });

  test('lets a slow handshake finish', async () => {
    const it = await connected();
    it.connect = () => it.clock.sleep(4000);
    await it.clock.advance(9000);
    expect(it.transports.filter(({ isOpen }) => isOpen)).toEqual([it.transports[1]]);
  });

  test('is tried at least every two seconds while no manager answers, and containers are restarted meanwhile', async () => {
    const it = await connected(task('a'));
    it.connect = () => Promise.reject(new Unreachable('refused'));
    it.transports[0].listener.closed('reset');
    it.engine.exit('demo_web.a.a', 1);
    await it.clock.advance(120_000);
    const gapsMs = it.dials.slice(1).map(({ atMs }, index) => atMs - it.dials[index].atMs);
    expect([Math.min(...gapsMs), Math.max(...gapsMs)]).toEqual([625, 1500]);
    expect(it.engine.running()).toEqual(['a']);
  });

  test.each([
    ['a gap in the sequence', [WELCOME, set([], { full: false, sequence: 3, removed: ['a'] })]],
    ['a malformed message', [WELCOME, set('none')]],
    ['a set before the welcome', [set([])]],
    ['a different cluster', [{ ...WELCOME, clusterId: 'c2' }, set([])]],
    ['a welcome of a lower epoch', [{ ...WELCOME, epoch: 0 }, set([])]],
    ['a set of a lower epoch', [WELCOME, set([], { epoch: 0 })]],
    ['a refusal for now', [{ type: 'refused', code: 'busy', message: 'later', final: false }]],
  ])('is dropped and made again after %s, and nothing is removed', async (_case, messages) => {
    const it = await connected(task('a'));
    await it.start({});
    await it.say(...messages);
    await it.clock.advance(2000);
    expect(it.transports.map(({ isOpen }) => isOpen)).toEqual([false, false, true]);
    expect(it.engine.running()).toEqual(['a']);
  });

  test('goes to another manager when the first has been superseded, and saves that one first', async () => {
    const it = await connected();
    await it.say({ type: 'managers', managers: ['m2:7373', 'not an address', 'm1:7373'] }, set([], { epoch: 0 }));
    await it.clock.advance(2000);
    await it.say({ ...WELCOME, managers: ['m1:7373', 'm2:7373'] });
    expect(it.saved().managers).toEqual(['m2:7373', 'm1:7373']);
  });

  test('acts on a higher epoch only once that is on disk, and sends heartbeats meanwhile', async () => {
    const it = await connected(task('a'));
    const { write } = it.state;
    it.state.write = (file, text) => it.clock.sleep(1500).then(() => write(file, text));
    await it.say(set([], { epoch: 2, sequence: 2 }), { type: 'heartbeat', probe: true });
    await it.clock.advance(1499);
    expect([it.engine.running(), it.transports[0].of('heartbeat').length]).toEqual([['a'], 2]);
    await it.clock.advance(1);
    expect([it.engine.running(), it.saved().epoch]).toEqual([[], 2]);
  });

  test('is retried slowly, with one warning, when the manager does not know the node', async () => {
    const it = await connected(task('a'));
    it.connect = (_signal, address) => Promise.reject(new HandshakeRefused(address, 401));
    await it.start({});
    await it.clock.advance(60_000);
    expect(it.dials).toHaveLength(10);
    expect(it.log.lines.filter((line) => line.includes("doesn't know this node"))).toHaveLength(1);
    expect(it.engine.running()).toEqual(['a']);
  });

  test('splits reports that would not fit in one message', async () => {
    const it = await connected();
    const ids = Array.from({ length: 35_000 }, (_, index) => String(index).padStart(64, 'x'));
    await it.say(set(ids.map((id) => task(id, {}, { desired: 'shutdown' }))));
    expect(it.transports[0].of('reports').flatMap(({ reports }) => reports)).toHaveLength(ids.length);
    expect(it.transports[0].of('reports').length).toBeGreaterThan(4);
  });
});

describe('a final refusal', () => {
  test('ends the agent and leaves its containers and identity', async () => {
    const it = await connected(task('a'));
    await it.say({ type: 'refused', code: 'duplicate', message: 'a clone', final: true });
    expect((await it.agent.failed).message).toBe('a clone');
    expect([it.engine.running(), it.saved().nodeId, it.clock.timers.size]).toEqual([['a'], 'id', 0]);
  });

  test('of a removed node clears the engine and then the identity, though the agent is restarted half-way', async () => {
    const it = await connected(task('a', { networks: [{ name: 'net', aliases: [] }] }));
    it.engine.goDown();
    await it.say({ type: 'refused', code: 'removed', message: 'it was removed', final: true });
    await it.start({});
    it.engine.isUp = true;
    await it.clock.advance(1000);
    expect((await it.agent.failed).message).toBe('it was removed');
    expect([it.engine.containers.size, it.engine.networks.size, it.state.files.size]).toEqual([0, 0, 0]);
  });
});

describe('a log stream', () => {
  const request = { type: 'logs', stream: 7, taskId: 'a', follow: false };
  const batches = (count) => Array.from({ length: count }, () => [{ time: 't', source: 'stdout', text: 'x' }]);

  test('sends no more than its window ahead of the acknowledgements, and then ends', async () => {
    const it = await connected(task('a'));
    it.engine.log = batches(STREAM_WINDOW + 1);
    await it.say(request);
    expect([it.transports[0].of('output').length, it.transports[0].of('end')]).toEqual([STREAM_WINDOW, []]);
    await it.say({ type: 'ack', stream: 7 });
    expect(it.transports[0].sent.slice(-2)).toMatchObject([{ type: 'output' }, { type: 'end', stream: 7 }]);
  });

  test('stops reading when it is cancelled, and ends with an error for an unknown task', async () => {
    const it = await connected(task('a'));
    const source = (function* () {
      yield* batches(100);
    })();
    it.engine.log = source;
    await it.say(request);
    await it.say({ type: 'cancel', stream: 7 }, { ...request, stream: 8, taskId: 'other' });
    expect(source.next().done).toBe(true);
    expect(it.transports[0].of('end')).toEqual([{ type: 'end', stream: 8, error: 'the node does not have this task' }]);
  });
});
