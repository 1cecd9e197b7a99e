import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { copyFileSync, mkdtempSync, readFileSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { LIMITS } from '../../../manager/api/guard/limits.ts';
import { decodeToken, newSecret } from '../../../shared/api/token.ts';
import { MAX_AGENT_MESSAGE_BYTES, STREAM_WINDOW } from '../../../shared/protocol/messages.ts';
import { localTokenFile } from '../../../shared/util/data-dir.ts';
import { eventually } from '../../support/eventually.ts';
import { clientOf, tempDir } from '../running.ts';
import { service, stackOf } from '../world.ts';
import { firstBytes, head, jsonOf, keepHeard, wireTo } from './wire.ts';

// A manager in a process of its own, which dies if its heap passes the cap.

const HEAP_MIB = 160;
const RSS_MIB = 512;
const TIMEOUT_MS = 240_000;
let build: string;

// A build of its own, because dist/ may be stale or in use.
beforeAll(() => {
  build = mkdtempSync(join(tmpdir(), 'berth-build-'));
  execFileSync('node_modules/.bin/tsc', ['--noCheck', '--outDir', build]);
  // tsconfig.json marks the build as a checkout. A daemon would otherwise try to copy it, as an installed program.
  for (const file of ['package.json', 'tsconfig.json']) copyFileSync(file, join(build, file));
  symlinkSync(resolve('node_modules'), join(build, 'node_modules'));
  return () => rmSync(build, { recursive: true });
}, 60_000);

async function times(count, work, atOnce = 50) {
  const [indexes, results] = [Array(count).keys(), []];
  const worker = async () => {
    for (const index of indexes) results[index] = await work(index);
  };
  await Promise.all(Array.from({ length: atOnce }, worker));
  return results;
}

async function cappedManager() {
  const dataDir = tempDir();
  const flags = ['--data-dir', dataDir, '--listen', '127.0.0.1:0', '--node-timeout', '10m', '--log-level', 'error'];
  const args = [`--max-old-space-size=${HEAP_MIB}`, join(build, 'cli/main.js'), 'manager', ...flags];
  const child = spawn(process.execPath, args, { stdio: ['ignore', 'ignore', 'pipe'] });
  let stderr = '';
  child.stderr.setEncoding('utf8').on('data', (text) => (stderr += text));
  // If the manager dies, only its own output says why.
  child.stderr.pipe(process.stderr);
  const exited = once(child, 'exit');
  onTestFinished(() => child.kill('SIGKILL') && exited);
  const credential = await eventually(() => decodeToken(readFileSync(localTokenFile(dataDir), 'utf8').trim()));
  const [admin, wire] = [clientOf(credential), wireTo(credential.managers[0])];
  const secretOf = async (kind) => decodeToken((await admin.call('POST', '/v1/tokens', { kind })).token).secret;
  const joiner = await secretOf('agent');
  expect(stderr, 'what the manager printed as it started').toBe('');
  return {
    ...{ admin, wire, secretOf, secret: credential.secret },
    async join(name) {
      const secret = newSecret();
      const { text } = await wire.ask(joiner, 'POST', '/v1/join', { name, labels: {}, secret });
      return { ...JSON.parse(text), secret };
    },
    async connect({ secret, clusterId, name }) {
      const agent = await wire.socket(secret, '/v1/agent');
      const fingerprint = { drivers: { docker: { detected: true, healthy: true } } };
      const facts = { hostname: name, address: '127.0.0.1', fingerprint };
      agent.send({ type: 'hello', instance: 'a', version: '0.3.0', clusterId, epoch: 0, facts, taskIds: [] });
      await once(agent.ws, 'message');
      return { ...agent, facts };
    },
    /** While the flood is still there, a newcomer from its address makes a change. */
    async survives(flood) {
      await clientOf(credential).call('POST', '/v1/tokens', { kind: 'read' });
      const [, peakKib] = /VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${child.pid}/status`, 'utf8'));
      expect(peakKib / 1024, flood).toBeLessThan(RSS_MIB);
      wire.hangUp();
    },
  };
}

test('floods of anonymous connections, logins, bodies and messages leave the manager answering', {
  timeout: TIMEOUT_MS,
}, async () => {
  const { wire, secret, join, connect, survives } = await cappedManager();
  const mute = await times(2 * LIMITS.anonymousConnections, (index) => wire.mute(`127.0.0.${2 + (index % 8)}`));
  await eventually(() => mute.filter(({ destroyed }) => !destroyed).length <= LIMITS.anonymousConnections);
  await times(LIMITS.anonymousPerAddress + 100, () => wire.say(`GET / HTTP/1.1\r\nx: ${'x'.repeat(15_000)}`));
  await survives('anonymous connections');

  const guesses = head('GET /v1/cluster', 'wrong').repeat(5000);
  await times(100, async () => (await wire.say(guesses)).resume().gone);
  await survives('failed logins');

  const allButOne = Buffer.alloc(LIMITS.bodyBytes - 1, ' ');
  await times(60, async () => {
    const socket = await wire.say(head('POST /v1/plan', secret, jsonOf(LIMITS.bodyBytes)));
    await new Promise((written) => socket.write(allButOne, written));
  });
  await survives('unfinished bodies');

  const list = (item, count) => `[${Array(count).fill(item)}]`;
  const wasteful = (bytes) => [
    '['.repeat(bytes - 100),
    list('{}', Math.floor(bytes / 3) - 100),
    list('{}', LIMITS.jsonValues / 2 - 100),
    list('0', LIMITS.jsonValues - 100),
  ];
  for (const services of wasteful(LIMITS.bodyBytes)) {
    const body = `{"name":"a","keep":[],"services":${services}}`;
    await eventually(async () => (await wire.ask(secret, 'POST', '/v1/plan', body)).status === 400);
  }
  await survives('wasteful bodies');

  const node = await join('n1');
  for (const reports of wasteful(MAX_AGENT_MESSAGE_BYTES)) {
    const { ws, gone } = await connect(node);
    ws.send(`{"type":"reports","reports":${reports}}`);
    await gone;
  }
  const { ws, send, facts, messages } = await connect(node);
  const fingerprint = { unknown: Array(400).fill('x'.repeat(8000)) };
  const large = JSON.stringify({ type: 'facts', facts: { ...facts, fingerprint } });
  await times(60, () => new Promise((sent) => ws.send(large, { mask: true }, sent)));
  send({ type: 'heartbeat' });
  await eventually(() => messages.some(({ type }) => type === 'heartbeat'));
  await survives('messages');
});

test("readers of logs, events and lists that don't read can't grow the manager's memory", {
  timeout: TIMEOUT_MS,
}, async () => {
  const { admin, wire, secretOf, join, connect, survives } = await cappedManager();
  const reader = await secretOf('read');
  const agent = await connect(await join('n1'));
  keepHeard(agent);
  const labels = { note: 'x'.repeat(6 * 2 ** 20) };
  await admin.call('PUT', '/v1/stacks/demo', stackOf({ web: service({ own: { labels } }) }));
  const [{ id }] = await admin.call('GET', '/v1/tasks');
  const report = (restarts) => ({
    id,
    state: 'running',
    containerId: 'c',
    restarts,
    reason: `${restarts}`.padEnd(1000, 'x'),
  });
  agent.send({ type: 'reports', reports: [report(0)] });
  await eventually(async () => (await admin.call('GET', '/v1/tasks'))[0].containerId === 'c');
  const stall = async (count, path) => {
    const words = await times(count, async () => firstBytes(await wire.say(head(`GET ${path}`, reader))), 10);
    return words.filter((each) => each.includes('200 OK')).length;
  };

  // A container that prints without end, and an agent that sends whenever its window allows.
  const lines = [{ time: '', source: 'stdout', text: 'x'.repeat(60_000) }];
  let sent = 0;
  agent.ws.on('message', (data) => {
    const { type, stream } = JSON.parse(data);
    for (let left = { logs: STREAM_WINDOW, ack: 1 }[type] ?? 0; left > 0; left--, sent++)
      agent.send({ type: 'output', stream, lines });
  });
  const roundTrip = async () => {
    agent.messages.length = 0;
    agent.send({ type: 'heartbeat' });
    await eventually(() => agent.messages.some(({ type }) => type === 'heartbeat'), { intervalMs: 5 });
  };
  expect(await stall(LIMITS.logStreams + 5, '/v1/logs?of=demo&follow=true&tail=0')).toBe(LIMITS.logStreams);
  await eventually(async () => {
    const before = sent;
    await roundTrip();
    return sent === before;
  });
  expect(sent).toBeGreaterThan(LIMITS.logStreams * STREAM_WINDOW);

  // Kept for each reader, these events would be four times the heap.
  expect(await stall(LIMITS.eventStreams + 5, '/v1/events?follow=true')).toBe(LIMITS.eventStreams);
  for (let round = 0; round < 10; round++) {
    agent.send({ type: 'reports', reports: Array.from({ length: 1000 }, (_, at) => report(round * 1000 + at + 1)) });
    await eventually(async () => (await admin.call('GET', '/v1/tasks'))[0].restarts === (round + 1) * 1000);
  }
  expect(await stall(40, '/v1/services')).toBeLessThan(40);
  await survives('slow readers');
});

// `npm run bench:scale` does this with 5,000.
test('the manager takes more agents from one address than anonymous connections', { timeout: TIMEOUT_MS }, async () => {
  const { admin, join, connect, survives } = await cappedManager();
  const count = LIMITS.anonymousPerAddress + 50;
  const agents = await times(count, async (index) => connect(await join(`n${index}`)), 100);
  await eventually(async () => (await admin.call('GET', '/v1/nodes')).every(({ status }) => status === 'ready'));
  expect(agents.filter(({ ws }) => ws.readyState === ws.OPEN)).toHaveLength(count);
  await survives('agents');
});
