import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import {
  chmodSync,
  copyFileSync,
  existsSync,
  mkdtempSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { beforeAll, beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { encodeToken } from '../../shared/api/token.ts';
import { VERSION } from '../../shared/util/version.ts';
import { runManager } from '../manager/running.ts';
import { untilPasses } from '../support/eventually.ts';
import { berth, isolate, scratch } from './support.ts';

// The built program as a process. Its agents are pointed at a socket where no engine listens.

const LOOPBACK = ['--listen', '127.0.0.1:0'];
let bin: string;
let dataDir: string;

// A build of its own, because dist/ may be stale or in use.
beforeAll(() => {
  const folder = mkdtempSync(join(tmpdir(), 'berth-build-'));
  execFileSync('node_modules/.bin/tsc', ['--noCheck', '--outDir', folder]);
  for (const file of ['package.json', 'tsconfig.json']) copyFileSync(file, join(folder, file));
  symlinkSync(resolve('node_modules'), join(folder, 'node_modules'));
  bin = join(folder, 'cli/main.js');
  chmodSync(bin, 0o755);
  return () => rmSync(folder, { recursive: true });
}, 60_000);

beforeEach(() => {
  dataDir = isolate();
});

function launch(...args) {
  const child = spawn(bin, args, { cwd: dataDir });
  const exited = once(child, 'close').then(([code]) => code);
  const running = { child, stdout: '', stderr: '', exited, stop: (signal) => child.kill(signal) && exited };
  for (const name of ['stdout', 'stderr'])
    child[name].setEncoding('utf8').on('data', (text) => (running[name] += text));
  onTestFinished(() => running.stop('SIGKILL'));
  return running;
}

async function launchUntil(text, ...args) {
  const daemon = launch(...args);
  await untilPasses(() => expect(daemon.stdout + daemon.stderr).toContain(text));
  return daemon;
}

const json = async (...args) => JSON.parse((await berth(...args, '--json')).stdout);

test('ls loads no package but commander, and no other command', async () => {
  const manager = await launchUntil('The manager is up', 'manager', ...LOOPBACK);
  const [loaded, hooks] = [join(dataDir, 'loaded'), join(dataDir, 'hooks.mjs')];
  writeFileSync(
    hooks,
    `import { appendFileSync } from 'node:fs';
     export const load = (url, context, next) => (appendFileSync(${JSON.stringify(loaded)}, url + '\\n'), next(url, context));`,
  );
  const ls = execFileSync(process.execPath, ['--no-warnings', '--experimental-loader', hooks, bin, 'ls', '--json']);
  expect(JSON.parse(ls)).toEqual([]);
  const urls = readFileSync(loaded, 'utf8');
  expect(new Set(urls.match(/(?<=node_modules\/)[^/]+/g))).toEqual(new Set(['commander']));
  expect(urls).not.toMatch(/\/(manager|agent|compose)\/index/);
  expect(urls.match(/(?<=cli\/commands\/).*/g)).toEqual(['status.js']);
  expect(await manager.stop('SIGINT')).toBe(0);
});

test('a large output arrives whole, and a reader that leaves early costs no error', async () => {
  writeFileSync(join(dataDir, 'compose.yaml'), `services: {web: {image: app, command: [${'x'.repeat(500_000)}]}}`);
  const whole = launch('config', 'demo', '--json');
  expect(await whole.exited).toBe(0);
  expect(JSON.parse(whole.stdout).services.web.command[0]).toHaveLength(500_000);
  const cut = launch('config', 'demo');
  cut.child.stdout.destroy();
  expect([await cut.exited, cut.stderr]).toEqual([0, '']);
});

test("--env-file is Berth's flag and not Node's, and an empty variable is an unset one", async () => {
  vi.stubEnv('BERTH_DATA_DIR', '');
  writeFileSync(join(dataDir, 'compose.yaml'), 'services: {web: {image: "app:${TAG}"}}');
  writeFileSync(join(dataDir, 'app.env'), 'TAG=2\nNODE_OPTIONS=--require ./only-in-the-container.js\n');
  const config = launch('config', 'demo', '--env-file', 'app.env');
  expect([await config.exited, config.stdout]).toEqual([0, expect.stringContaining('app:2')]);
  expect(await launch('config', 'demo', '--env-file', 'missing.env').exited).toBe(2);
});

test('up joins its own node, leaves no token behind, and is the same node after a restart', async () => {
  const first = await launchUntil('berth agent --join', 'up', ...LOOPBACK, '--name', 'nas', '--label', 'a=1');
  const [node] = await json('node', 'ls');
  expect(node).toMatchObject({ name: 'nas', role: 'manager', address: '127.0.0.1', labels: { a: '1' } });
  expect(await json('token', 'ls')).not.toContainEqual(expect.objectContaining({ kind: 'agent' }));

  const duplicate = launch('up', ...LOOPBACK);
  expect([await duplicate.exited, duplicate.stderr]).toEqual([1, expect.stringMatching(/^error: another .*\n$/)]);

  expect(await first.stop('SIGTERM')).toBe(0);
  expect(first.stdout + first.stderr).not.toContain('berth1_');
  for (const line of first.stderr.trim().split('\n')) expect(JSON.parse(line)).toHaveProperty('msg');

  const second = await launchUntil('Berth is up', 'up', ...LOOPBACK);
  expect(await json('node', 'ls')).toMatchObject([{ id: node.id, connected: true }]);
  expect(await second.stop('SIGINT')).toBe(0);
});

test('up -f reads the file before it starts anything, and holds the deploy until there is an engine', async () => {
  writeFileSync(join(dataDir, 'compose.yaml'), 'services: [');
  expect(await launch('up', ...LOOPBACK, '-f', 'compose.yaml', 'demo').exited).toBe(2);
  expect(existsSync(join(dataDir, 'manager'))).toBe(false);

  writeFileSync(join(dataDir, 'compose.yaml'), 'services: {web: {image: app}}');
  const up = await launchUntil('the deploy is waiting for Docker', 'up', ...LOOPBACK, '-f', 'compose.yaml', 'demo');
  expect(await json('ls')).toEqual([]);
  expect(await up.stop('SIGTERM')).toBe(0);
  expect(up.stderr).not.toMatch(/^error:/m);
});

test('a node is labelled, paused, drained and removed', async () => {
  await launchUntil('The manager is up', 'manager', ...LOOPBACK);
  const { token } = await json('token', 'agent');
  launch('agent', '--join', token, '--name', 'n1', '--label', 'a=1', '--data-dir', scratch());
  await untilPasses(async () => expect((await berth('node', 'ls')).stdout).toMatch(/n1 +ready .*engine unreachable/));
  expect((await berth('node', 'label', 'n1', 'b=2', 'a-')).stdout).toBe('n1: b=2\n');
  expect(await json('node', 'pause', 'n1')).toMatchObject({ availability: 'pause' });
  expect(await json('node', 'drain', 'n1')).toMatchObject({ node: 'n1', outcome: 'converged' });
  expect((await berth('node', 'inspect', 'n1')).stdout).toMatch(/^Availability +drain$/m);
  expect(await json('node', 'activate', 'n1')).toMatchObject({ availability: 'active' });
  expect((await berth('node', 'rm', 'n1', '--force')).stdout).toBe('Removed n1.\n');
  expect(await json('node', 'ls')).toEqual([]);
});

test('an agent whose token was revoked exits 1 with the cause', async () => {
  await launchUntil('The manager is up', 'manager', ...LOOPBACK);
  const { token } = await json('token', 'agent');
  await json('token', 'revoke', token);
  const agent = launch('agent', '--join', token, '--name', 'n1');
  expect([await agent.exited, agent.stderr]).toEqual([1, expect.stringMatching(/^error: .*token/m)]);
});

test('an agent that is still trying to join stops cleanly, and one with no token exits 2', async () => {
  const manager = await launchUntil('The manager is up', 'manager', ...LOOPBACK);
  const { token } = await json('token', 'agent');
  await manager.stop('SIGTERM');
  expect(await launch('agent').exited).toBe(2);
  const agent = await launchUntil('ECONNREFUSED', 'agent', '--join', token, '--name', 'n1');
  expect(await agent.stop('SIGTERM')).toBe(0);
});

test('Ctrl-C in upgrade says that the upgrade goes on, and how to follow it', async () => {
  const manager = await runManager({ dataDir, nodeTimeoutMs: 60_000 });
  const results = { 'upgrade.advance': { state: 'working' } };
  await manager.connect(await manager.join('n1'), { version: `${VERSION}-rc.1`, results });
  const first = await launchUntil('Upgrading to', 'upgrade');
  await first.stop('SIGINT');
  expect(first.stderr).toMatch(/The upgrade goes on, and can't be cancelled.*"berth upgrade" waits for it/);
  expect(first.child.signalCode).toBe('SIGINT');

  const second = await launchUntil('Upgrading to', 'upgrade');
  results['upgrade.advance'].state = 'done';
  expect([await second.exited, second.stderr]).toEqual([0, expect.not.stringContaining('goes on')]);
});

test("Ctrl-C in upgrade before the manager has answered doesn't claim that one has begun", async () => {
  const silent = createServer((socket) => socket.on('error', () => {}).resume());
  await once(silent.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void silent.close());
  const managers = [`127.0.0.1:${silent.address().port}`];
  vi.stubEnv('BERTH_TOKEN', encodeToken({ managers, caHash: '0'.repeat(64), secret: 'a'.repeat(43) }));
  writeFileSync(join(dataDir, 'new.tgz'), '');
  const upgrade = launch('upgrade', 'new.tgz', '--json');
  await once(silent, 'connection');
  await upgrade.stop('SIGINT');
  expect(upgrade.stderr).toMatch(/may not have begun.*run the same command again/);
  expect([upgrade.stdout, upgrade.child.signalCode]).toEqual(['', 'SIGINT']);
});
