import { readFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { FailedLogins } from '../../../manager/api/guard/failed-logins.ts';
import { LIMITS } from '../../../manager/api/guard/limits.ts';
import { withoutPasswords } from '../../../manager/dispatcher/passwords.ts';
import { decodeToken } from '../../../shared/api/token.ts';
import { MAX_REPLICAS } from '../../../shared/model/spec.ts';
import { formatBytes } from '../../../shared/util/quantity.ts';
import { eventually, untilPasses } from '../../support/eventually.ts';
import { quiet, runManager } from '../running.ts';
import { service, stackOf } from '../world.ts';
import { firstBytes, head, jsonOf, wireTo } from './wire.ts';

async function managerWith(limits = {}) {
  const usual = { ...LIMITS };
  Object.assign(LIMITS, limits);
  onTestFinished(() => void Object.assign(LIMITS, usual));
  const manager = await runManager();
  const secretOf = async (kind) => decodeToken(await manager.token(kind)).secret;
  return { manager, secretOf, admin: manager.credential.secret, wire: wireTo(manager.addresses[0]) };
}

test('the security page states every limit', () => {
  const page = readFileSync('docs/reference/limits.md', 'utf8');
  for (const [name, value] of Object.entries(LIMITS)) {
    const count = name.endsWith('Ms') ? `${value / 1000} s` : value.toLocaleString('en');
    expect(page, name).toMatch(new RegExp(` ${name.endsWith('Bytes') ? formatBytes(value) : count}\\b(?!,\\d)`));
  }
});

test('a body is refused for its size, depth, values or replicas, and not for what its strings hold', async () => {
  const { wire, admin, secretOf } = await managerWith();
  const refusal = async (body) => (await wire.ask(admin, 'PUT', '/v1/stacks/demo', body)).text;
  const nested = (depth) => '['.repeat(depth) + ']'.repeat(depth);
  expect(await refusal(nested(LIMITS.jsonDepth))).toContain('expected object');
  expect(await refusal(nested(LIMITS.jsonDepth + 1))).toContain('nested more than 64 deep');
  expect(await refusal(Array(LIMITS.jsonValues + 1).fill(0))).toContain('more than 250000 values');
  expect(await refusal('{"__proto__":{}}')).toContain('not valid JSON');
  expect(await refusal(stackOf({ web: service({ replicas: MAX_REPLICAS + 1 }) }))).toContain('/services/0/replicas');
  const most = service({ replicas: MAX_REPLICAS });
  expect(await refusal(stackOf({ a: most, b: most, c: most }))).toMatch(/250,?000/);
  expect(await refusal(stackOf({ web: service({ command: ['\\"[,'.repeat(300_000)] }) }))).toContain('"create"');
  const tooLarge = [
    head('POST /v1/plan', admin, jsonOf(LIMITS.bodyBytes + 1)),
    head('POST /v1/join', await secretOf('agent'), jsonOf(LIMITS.joinBodyBytes + 1)),
  ];
  for (const request of tooLarge) expect(await firstBytes(await wire.say(request))).toContain(' 413 ');
});

test('anonymous connections push out the oldest of their own address, then of all, and never one with a token', async () => {
  const { wire, admin } = await managerWith({ anonymousConnections: 6, anonymousPerAddress: 4 });
  const known = await wire.say(head('GET /v1/events?follow=true', admin));
  await firstBytes(known);
  const sockets = [known.resume()];
  const come = async (...hosts) => {
    for (const host of hosts) sockets.push(await wire.mute(`127.0.0.${host}`));
  };
  const gone = () => sockets.flatMap(({ destroyed }, index) => (destroyed ? index : []));
  await come(2, 1, 1, 1, 1, 1);
  await untilPasses(() => expect(gone()).toEqual([2]));
  await come(3, 4);
  await untilPasses(() => expect(gone()).toEqual([1, 2]));
  expect(await wire.ask(admin, 'GET', '/v1/cluster')).toMatchObject({ status: 200 });
  await untilPasses(() => expect(gone()).toEqual([1, 2, 3]));
});

test('a slow anonymous connection, head or body is cut, and a quiet stream or a slow upload is not', async () => {
  const { wire, admin } = await managerWith({ anonymousMs: 1500, headersMs: 1500, bodyMs: 1500 });
  const bytes = { 'content-type': 'application/octet-stream', 'content-length': 2 ** 30 };
  const lasting = [
    await wire.say(head('GET /v1/events?follow=true', admin)),
    await wire.say(head(`PUT /v1/images/sha256:${'0'.repeat(64)}`, admin, bytes)),
  ].map((socket) => socket.resume());
  const slow = [
    await wire.say('GET /v1/cluster HTTP/1.1\r\nx: '),
    await wire.say(`${head('GET /v1/cluster', admin)}GET /v1/cluster HTTP/1.1\r\nx: `),
    await wire.say(head('POST /v1/plan', 'wrong', jsonOf(10_000))),
    await wire.say(head('POST /v1/plan', admin, jsonOf(10_000))),
  ];
  const drip = setInterval(() => slow.map((socket) => socket.write(' ')), 100);
  onTestFinished(() => clearInterval(drip));
  await Promise.all([...slow, await wire.mute()].map((socket) => socket.resume().gone));
  expect(lasting.map(({ destroyed }) => destroyed)).toEqual([false, false]);
});

test('a credential is held to its connections, and a full manager still lets an admin in', async () => {
  const { manager, wire, admin, secretOf } = await managerWith({ connectionsPerCredential: 2, connections: 4 });
  const [one, other] = [await secretOf('read'), await secretOf('read')];
  const open = async (secret) => {
    const socket = await wire.say(head('GET /v1/cluster', secret));
    return { socket, words: await firstBytes(socket) };
  };
  const [first] = [await open(one), await open(one)];
  expect((await open(one)).words).toContain('this credential has 2 connections');
  expect((await open(other)).words).toContain('200 OK');
  expect((await open(other)).words).toContain('the manager has 4 connections');
  expect((await open(admin)).words).toContain('200 OK');
  manager.admin.close();
  first.socket.destroy();
  await untilPasses(async () => expect((await open(one)).words).toContain('200 OK'));
});

test('streams and sockets are counted for each credential, and given back however they end', async () => {
  const { manager, wire, admin, secretOf } = await managerWith({ eventStreams: 2, execStreams: 1, agentSockets: 1 });
  const [one, other] = [await secretOf('read'), await secretOf('read')];
  const path = '/v1/events?follow=true';
  const follow = async (secret) => (await wire.open(secret, 'GET', path)).resume().statusCode;
  const pipelined = await wire.say(head(`GET ${path}`, one).repeat(2));
  await firstBytes(pipelined);
  expect([await follow(one), await follow(other)]).toEqual([503, 200]);
  pipelined.write(head('GET /v1/cluster', one).repeat(LIMITS.pipelined));
  await pipelined.resume().gone;
  expect([await follow(one), await follow(one), await follow(one)]).toEqual([200, 200, 503]);

  for (const [secret, at] of [
    [admin, '/v1/exec'],
    [(await manager.join('n1')).secret, '/v1/agent'],
  ]) {
    const { ws } = await wire.socket(secret, at);
    expect(await wire.socket(secret, at)).toEqual({ status: 503 });
    ws.terminate();
    await eventually(async () => (await wire.socket(secret, at)).status === 101);
  }
});

test('large bodies of one kind of token keep out neither small ones nor those of another kind', async () => {
  const { wire, admin, secretOf } = await managerWith({ bodiesBytes: LIMITS.joinBodyBytes });
  const joiner = await secretOf('agent');
  const large = JSON.stringify('x'.repeat(LIMITS.smallBytes));
  const status = async (secret, path, body) => (await wire.ask(secret, 'POST', path, body)).status;
  const hog = await wire.say(
    head('POST /v1/join', joiner, { ...jsonOf(LIMITS.joinBodyBytes), expect: '100-continue' }),
  );
  await firstBytes(hog);
  expect(await status(joiner, '/v1/join', large)).toBe(503);
  expect([await status(joiner, '/v1/join', {}), await status(admin, '/v1/plan', large)]).toEqual([400, 400]);
  hog.destroy();
  await eventually(async () => (await status(joiner, '/v1/join', large)) === 400);
});

test('an upload that is refused halfway does not hold up the next request on its connection', async () => {
  const { wire, admin } = await managerWith();
  const bytes = 'x'.repeat(2 ** 20);
  const headers = { 'content-type': 'application/octet-stream', 'content-length': 2 * bytes.length };
  const socket = await wire.say(head(`PUT /v1/images/sha256:${'0'.repeat(64)}`, admin, headers) + bytes);
  expect(await firstBytes(socket)).toContain(' 400 ');
  socket.write(bytes + head('GET /v1/cluster', admin));
  await eventually(async () => (await firstBytes(socket)).includes('200 OK'));
});

test('too many failed logins close their connection, and a right login from that address still works', async () => {
  const { wire, admin } = await managerWith();
  const endings = [];
  for (let count = 0; count <= LIMITS.failedLogins; count++)
    endings.push((await wire.ask('wrong', 'GET', '/v1/cluster')).headers.connection);
  expect(endings.indexOf('close')).toBe(LIMITS.failedLogins);
  expect(await wire.ask(admin, 'GET', '/v1/cluster')).toMatchObject({
    status: 200,
    headers: { connection: 'keep-alive' },
  });
});

test('failed logins are remembered for a bounded number of addresses, and for a minute', () => {
  let [nowMs, warnings] = [0, 0];
  const logins = new FailedLogins({ monotonicMs: () => nowMs }, { ...quiet, warn: () => warnings++ });
  for (let address = 0; address < 2 * LIMITS.failedLoginAddresses; address++)
    for (let count = 0; count <= LIMITS.failedLogins; count++) logins.note(String(address));
  expect([logins.counts.size, warnings, logins.note('new')]).toEqual([LIMITS.failedLoginAddresses, 10, true]);
  nowMs += LIMITS.failedLoginsMs;
  expect([logins.note('0'), logins.counts.size]).toEqual([false, 1]);
});

test.each([
  ['data: username=ann,password=hunter2: permission denied', 'data: username=ann,password=***: permission denied'],
  ['mount https://ann:hunter2@dav.invalid/a failed', 'mount https://ann:***@dav.invalid/a failed'],
  ['the plugin refused "open sesame" and s3cr3t', 'the plugin refused "***" and ***'],
  ['mount //nas/media of type cifs: no route to host', 'mount //nas/media of type cifs: no route to host'],
])('the reason "%s" keeps its cause and loses its password', (reason, shown) => {
  const mounts = [
    { type: 'csi', context: { accessKey: 'open sesame' }, mountFlags: ['ro,secret=s3cr3t'] },
    { type: 'volume', driverOptions: { type: 'cifs', device: '//nas/media' } },
  ];
  expect(withoutPasswords(reason, { mounts })).toBe(shown);
});
