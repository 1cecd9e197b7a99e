import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import dns from 'dns-packet';
import fc from 'fast-check';
import { describe, expect, onTestFinished, test } from 'vitest';
import { answer } from '../../../../agent/hooks/network/dns/answer.ts';
import { messagesOn } from '../../../../agent/hooks/network/dns/forward.ts';
import { MAX_CONNECTIONS, MAX_FORWARDS, NameServer } from '../../../../agent/hooks/network/dns/server.ts';
import { systemClock } from '../../../../shared/util/clock.ts';
import { eventually, untilPasses } from '../../../support/eventually.ts';
import { endpoint, SETTINGS, service, viewOf } from './support.ts';

const BOTH = { networks: ['a_default', 'shared'] };
const SHARED = { networks: ['shared'] };
const view = viewOf({
  services: [
    service('a_db', '10.9.255.1'),
    service('a_idle', '10.9.255.2'),
    service('a_rr', undefined),
    service('b_db', '10.9.255.3', SHARED),
    service('b_api', '10.9.255.4', SHARED),
    service('c_secret', '10.9.255.5'),
  ],
  endpoints: [
    endpoint('caller', 'a_web', '10.9.1.2', BOTH),
    endpoint('inner', 'a_web', '10.9.1.3', { isInternal: true }),
    endpoint('picky', 'a_web', '10.9.1.4', {
      resolvers: ['127.0.0.1', '127.0.0.11', '10.9.255.5', '10.9.255.1', 'x', '192.0.2.9'],
    }),
    endpoint('db1', 'a_db', '10.9.2.2'),
    endpoint('db2', 'a_db', '10.9.2.3', { isServing: false }),
    endpoint('hidden', 'c_secret', '10.9.2.4'),
    ...Array.from({ length: 100 }, (_, index) => endpoint(`rr${index}`, 'a_rr', `10.9.3.${index + 2}`)),
  ],
});

const query = (name, type = 'A', more = {}) => dns.encode({ id: 7, questions: [{ name, type }], ...more });
const verdictOn = (bytes, from = '10.9.1.2', isTcp = false) => answer(view, { bytes, from, isTcp }, ['192.0.2.53']);

function summary(verdict) {
  if (verdict.resolvers) return `ask ${verdict.resolvers.join(' ')}`;
  const { rcode, answers } = dns.decode(verdict.reply);
  return [rcode, ...answers.map(({ data }) => data)].join(' ');
}

describe('answers', () => {
  test("only an answer with a task's own address lets a caller bypass the load balancer", () => {
    const names = ['db', 'tasks.idle', 'rr', 'tasks.db', 'db1.a_db'];
    expect(names.filter((name) => verdictOn(query(name)).namesTask)).toEqual(['rr', 'tasks.db', 'db1.a_db']);
  });

  test.each([
    ['db', 'A', 'NOERROR 10.9.255.1'],
    ['A_Db', 'ANY', 'NOERROR 10.9.255.1'],
    ['b_db', 'A', 'NOERROR 10.9.255.3'],
    ['db.shared', 'A', 'NOERROR 10.9.255.3'],
    ['api', 'A', 'NOERROR 10.9.255.4'],
    ['idle', 'A', 'NOERROR 10.9.255.2'],
    ['tasks.db', 'A', 'NOERROR 10.9.2.2'],
    ['tasks.idle', 'A', 'NOERROR'],
    ['db', 'AAAA', 'NOERROR'],
    ['db', 'MX', 'NOERROR'],
    ['2.2.9.10.in-addr.arpa', 'PTR', 'NOERROR db1.a_db'],
    ['db1.a_db', 'A', 'NOERROR 10.9.2.2'],
    ['1.255.9.10.IN-ADDR.ARPA', 'PTR', 'NOERROR a_db'],
    ['4.2.9.10.in-addr.arpa', 'PTR', 'NXDOMAIN'],
    ['5.255.9.10.in-addr.arpa', 'PTR', 'NXDOMAIN'],
    ...['secret', 'c_secret', 'tasks.secret', 'hidden.c_secret', 'a.example', '1.2.0.192.in-addr.arpa'].map((name) => [
      name,
      'A',
      'ask 192.0.2.53',
    ]),
  ])('%s %s gives %s', (name, type, expected) => {
    expect(summary(verdictOn(query(name, type)))).toBe(expected);
  });

  test('an internal task gets no outside name, a task uses its own resolvers if it may reach them, and an unknown client is refused', () => {
    const outside = (from) => summary(verdictOn(query('a.example'), from));
    expect(['10.9.1.3', '10.9.1.4', '10.9.1.99', '10.9.2.2'].map(outside)).toEqual([
      'NXDOMAIN',
      'ask 10.9.1.4 10.9.255.1 192.0.2.9',
      'REFUSED',
      'REFUSED',
    ]);
  });

  test("a reply keeps the question's id and case, is authoritative, and lasts five seconds", () => {
    expect(dns.decode(verdictOn(query('dB')).reply)).toMatchObject({
      id: 7,
      flag_aa: true,
      questions: [{ name: 'dB' }],
      answers: [{ name: 'dB', ttl: 5 }],
    });
  });

  test('a name with a dot inside a label is passed on, and not taken for the name that it reads as', () => {
    const bytes = query('tasks-db');
    bytes[bytes.indexOf('-')] = '.'.charCodeAt(0);
    expect(summary(verdictOn(bytes))).toBe('ask 192.0.2.53');
  });

  test('a long reply is cut to what the client takes, and is whole on TCP', () => {
    const edns = { additionals: [{ type: 'OPT', name: '.', udpPayloadSize: 4096 }] };
    const replies = [
      verdictOn(query('rr')),
      verdictOn(query('rr', 'A', edns)),
      verdictOn(query('rr'), undefined, true),
    ];
    const shape = ({ reply }) => [reply.length, dns.decode(reply).flag_tc, dns.decode(reply).answers.length];
    expect(replies.map(shape)).toEqual([
      [506, true, 27],
      [1219, true, 66],
      [1820, false, 100],
    ]);
  });

  test('any bytes get silence or a reply with their id, and a reply gets no reply', () => {
    const damaged = fc
      .tuple(
        fc.constantFrom('db', 'tasks.rr', '2.2.9.10.in-addr.arpa', 'a.example'),
        fc.array(fc.tuple(fc.nat(), fc.nat(255)), { maxLength: 4 }),
      )
      .map(([name, edits]) => {
        const bytes = query(name, 'A', { additionals: [{ type: 'OPT', name: '.' }] });
        for (const [place, value] of edits) bytes[place % bytes.length] = value;
        return bytes;
      });
    fc.assert(
      fc.property(fc.oneof(damaged, fc.uint8Array({ maxLength: 80 }).map(Buffer.from)), (bytes) => {
        const verdict = verdictOn(bytes);
        if (!verdict) return;
        const reply = verdict.reply ?? verdict.failure;
        expect(dns.decode(reply)).toMatchObject({ type: 'response', id: bytes.readUInt16BE(0) });
        expect(verdictOn(reply)).toBeUndefined();
      }),
      { seed: 1, numRuns: 3000 },
    );
  });
});

describe("containers' names", () => {
  const task = (id, name, address, slot, more = {}) =>
    endpoint(id, name, address, {
      slot,
      names: [`${name.replace('_', '-')}-${slot}`, `${name}.${slot}.${id}`],
      ...more,
    });
  const aliased = (name, address) => ({
    ...service(name, address),
    networks: [{ name: 'a_default', aliases: [name.slice(2), 'search'] }],
  });
  const named = viewOf({
    services: [aliased('a_web', '10.9.255.1'), aliased('a_db', '10.9.255.2'), service('b_cache', '10.9.255.3', SHARED)],
    endpoints: [
      task('new', 'a_web', '10.9.1.2', '1', { ...BOTH, isServing: false, links: [{ alias: 'DB', name: 'b-api-1' }] }),
      task('old', 'a_web', '10.9.1.3', '1'),
      task('two', 'a_web', '10.9.2.2', '2'),
      task('down', 'a_web', '10.9.2.3', '3', { isServing: false }),
      task('db', 'a_db', '10.9.1.4', '1', { names: ['cache', 'web'], fullHostname: 'db.Corp.test', ...BOTH }),
      task('api', 'b_api', '10.9.1.5', '1', { names: ['b-api-1', 'a-web-2'], ...SHARED }),
      task('inner', 'a_job', '10.9.1.6', '1', { isInternal: true }),
    ],
  });
  const [NEW, DB, API, INNER] = ['10.9.1.2', '10.9.1.4', '10.9.1.5', '10.9.1.6'];
  const verdict = (from, name, type) => answer(named, { bytes: query(name, type), from, isTcp: false }, ['192.0.2.53']);

  test.each([
    ['its own service is itself first, and then the other replicas that serve', NEW, 'web', '10.9.1.2 10.9.2.2'],
    ['so is an alias that it has in common with another service', DB, 'search', '10.9.1.4 10.9.255.1'],
    ["a replica's name is the task that serves", DB, 'A-Web-1', '10.9.1.3'],
    ['but for its replacement, which gets itself', NEW, 'a-web-1', '10.9.1.2'],
    ['a task that is not healthy has its name', DB, 'a-web-3.a_default', '10.9.2.3'],
    ['a service comes before a hostname', INNER, 'web', '10.9.255.1'],
    ["a hostname of the caller's stack comes before another stack's service", NEW, 'cache', '10.9.1.4'],
    ["and before another stack's hostname", NEW, 'a-web-2', '10.9.2.2'],
    ['a link comes before all', NEW, 'db', '10.9.1.5'],
    ['a task with no resolvers gets a hostname with its domain at once', INNER, 'db.corp.test', '10.9.1.4'],
  ])('%s', (_rule, from, name, addresses) => {
    expect(summary(verdict(from, name))).toBe(`NOERROR ${addresses}`);
    expect(summary(verdict(from, name, 'AAAA'))).toBe('NOERROR');
  });

  test.each(['a-web-3', 'a_web.1.old', 'a-web-1.a_default', 'a-web-3.shared'])(
    '%s is nothing on other networks',
    (name) => {
      expect(summary(verdict(API, name))).toBe('ask 192.0.2.53');
    },
  );

  test('a reverse look-up gives a name that leads back, on a network of both', () => {
    const reversed = (address) => summary(verdict(DB, `${address.split('.').reverse().join('.')}.in-addr.arpa`, 'PTR'));
    expect(['10.9.1.3', NEW, API].map(reversed)).toEqual(
      ['a-web-1.a_default', 'a_web.1.new.a_default', 'b-api-1.shared'].map((name) => `NOERROR ${name}`),
    );
  });

  test("a task that looks itself up doesn't delay connection draining", () => {
    expect([verdict(DB, 'db').namesTask, verdict(NEW, 'web').namesTask]).toEqual([false, true]);
  });

  test('a hostname with its domain is asked of the resolvers first, so that it hides no public name', () => {
    const { resolvers, failure, isTaskName } = verdict(NEW, 'db.corp.test');
    expect([resolvers, summary({ reply: failure }), isTaskName]).toEqual([['192.0.2.53'], `NOERROR ${DB}`, true]);
  });
});

describe('the server', () => {
  async function udpSocket(address, port = 0) {
    const socket = createSocket('udp4');
    onTestFinished(() => void socket.close());
    await once(socket.bind(port, address), 'listening');
    return socket;
  }

  async function freePort() {
    const server = createServer();
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const { port } = server.address();
    await once(server.close(), 'close');
    return port;
  }

  /** The callers are 127.0.0.1 and 127.0.0.2. */
  async function serve(resolvers, resolverPort, clock = systemClock) {
    const local = viewOf({
      settings: { ...SETTINGS, subnet: '127.0.0.0/24' },
      services: [service('a_db', '10.9.255.1')],
      endpoints: [endpoint('one', 'a_web', '127.0.0.1'), endpoint('two', 'a_web', '127.0.0.2')],
    });
    return eventually(async () => {
      const port = await freePort();
      const server = await NameServer.listen(
        { view: local, clock, hostResolvers: () => resolvers, resolverPort },
        '127.0.0.1',
        port,
      );
      onTestFinished(() => server.close());
      return port;
    });
  }

  test("it knows for as long as the answer lives that it has given out a task's address", async () => {
    let nowMs = 0;
    const local = viewOf({
      settings: { ...SETTINGS, subnet: '127.0.0.0/24' },
      services: [service('a_web', '10.9.255.1')],
      endpoints: [endpoint('one', 'a_client', '127.0.0.1'), endpoint('two', 'a_web', '127.0.0.2')],
    });
    const parts = { view: local, clock: { ...systemClock, monotonicMs: () => nowMs }, hostResolvers: () => [] };
    const [port, server] = await eventually(async () => {
      const free = await freePort();
      return [free, await NameServer.listen(parts, '127.0.0.1', free)];
    });
    onTestFinished(() => server.close());
    const socket = await udpSocket('127.0.0.1');
    const seen = [server.hasNamedTask];
    for (const [name, waitMs] of [
      ['web', 5001],
      ['tasks.web', 5000],
      ['web', 1],
    ]) {
      await askOn(socket, port, name);
      nowMs += waitMs;
      seen.push(server.hasNamedTask);
    }
    expect(seen).toEqual([true, false, true, false]);
  });

  const STILL = { ...systemClock, after: () => () => undefined };
  const response = (bytes, flags, data) =>
    dns.encode({
      ...dns.decode(bytes),
      type: 'response',
      flags,
      answers: data ? [{ type: 'A', name: 'a.example', data }] : [],
    });

  async function askOn(socket, port, name) {
    socket.send(query(name), port, '127.0.0.1');
    return summary({ reply: (await once(socket, 'message'))[0] });
  }

  test('a query goes past a resolver that refuses and one that is silent, and a reply with another id is not taken', async () => {
    const good = await udpSocket('127.0.0.5');
    const resolverPort = good.address().port;
    const [refusing] = await Promise.all(['127.0.0.3', '127.0.0.4'].map((address) => udpSocket(address, resolverPort)));
    refusing.on('message', (bytes, { port, address }) => refusing.send(response(bytes, 5), port, address));
    good.on('message', (bytes, { port, address }) => {
      good.send(response(query('a.example', 'A', { id: 8 }), 0, '192.0.2.66'), port, address);
      good.send(response(bytes, 0, '192.0.2.1'), port, address);
    });
    const port = await serve(['127.0.0.3', '127.0.0.4', '127.0.0.5'], resolverPort);
    expect(await askOn(await udpSocket('127.0.0.1'), port, 'a.example')).toBe('NOERROR 192.0.2.1');
  });

  test('queries on TCP may come split or together, and are forwarded on TCP', async () => {
    const upstream = createServer(async (socket) => {
      socket.on('error', () => undefined);
      const { value } = await messagesOn(socket).next();
      socket.end(dns.streamEncode(dns.decode(response(value, 0, '192.0.2.1'))));
    });
    onTestFinished(() => void upstream.close());
    await once(upstream.listen(0, '127.0.0.1'), 'listening');
    const socket = connect(await serve(['127.0.0.1'], upstream.address().port), '127.0.0.1');
    const bytes = Buffer.concat(['db', 'a.example', 'db'].map((name) => dns.streamEncode(dns.decode(query(name)))));
    await new Promise((written) => socket.write(bytes.subarray(0, 1), written));
    socket.end(bytes.subarray(1));
    const replies = [];
    for await (const reply of messagesOn(socket)) replies.push(summary({ reply }));
    expect(replies).toEqual(['NOERROR 10.9.255.1', 'NOERROR 192.0.2.1', 'NOERROR 10.9.255.1']);
  });

  test("a task that has used up its forwards fails at once, and takes neither the cluster's names nor others' share", async () => {
    const silent = await udpSocket('127.0.0.1');
    const port = await serve(['127.0.0.1'], silent.address().port, STILL);
    const [greedy, other] = [await udpSocket('127.0.0.1'), await udpSocket('127.0.0.2')];
    const forwarded = (socket) => {
      socket.send(query('a.example'), port, '127.0.0.1');
      return once(silent, 'message');
    };
    for (let count = 0; count < MAX_FORWARDS.each; count++) await forwarded(greedy);
    expect(await askOn(greedy, port, 'a.example')).toBe('SERVFAIL');
    expect(await askOn(greedy, port, 'db')).toBe('NOERROR 10.9.255.1');
    await forwarded(other);
  });

  test("a connection beyond a task's share is closed, and idle ones are when their time is up", async () => {
    const timers = new Set();
    const clock = { ...systemClock, after: (_ms, callback) => timers.add(callback) && (() => timers.delete(callback)) };
    const port = await serve([], undefined, clock);
    const sockets = Array.from({ length: MAX_CONNECTIONS.each + 1 }, () => connect(port, '127.0.0.1').resume());
    const closed = () => sockets.filter((socket) => socket.closed).length;
    await untilPasses(() => expect([closed(), timers.size]).toEqual([1, MAX_CONNECTIONS.each]), { intervalMs: 10 });
    for (const callback of timers) callback();
    await untilPasses(() => expect(closed()).toBe(sockets.length), { intervalMs: 10 });
  });
});
