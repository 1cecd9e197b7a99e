import { chownSync, existsSync, mkdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { Readable } from 'node:stream';
import { beforeAll, beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { loginsFile } from '../../../cli/client/logins.ts';
import { Context } from '../../../cli/context.ts';
import { decodeToken, encodeToken } from '../../../shared/api/token.ts';
import { berth, captured, isolate, sharedManager } from '../support.ts';

// Two real managers. Each has a network that is named after it, which tells where a command went.

const managers = {};

beforeAll(async () => {
  for (const name of ['home', 'work']) {
    managers[name] = await sharedManager();
    await managers[name].call('POST', '/v1/networks', { name });
  }
  return () => Promise.all(Object.values(managers).map((manager) => manager.stop()));
}, 60_000);

beforeEach(() => {
  const dataDir = isolate();
  vi.stubEnv('BERTH_DATA_DIR', undefined);
  // Root's default data directory is the machine's own.
  vi.mocked(defaultDataDir).mockReturnValue(dataDir);
});

vi.mock('../../../cli/client/credential.ts', { spy: true });
const { defaultDataDir } = await import('../../../cli/client/credential.ts');

const tokenOf = async (name, kind = 'admin') => (await managers[name].call('POST', '/v1/tokens', { kind })).token;
const login = async (name) => berth('login', await tokenOf(name), '--name', name);
const saved = () => JSON.parse(readFileSync(loginsFile(), 'utf8'));

async function reached(...flags) {
  const { code, stdout, stderr } = await berth('network', 'ls', '--json', ...flags);
  return code === 0 ? JSON.parse(stdout)[0].name : stderr;
}

test('a login is saved for its owner alone, and is used until the logout', async () => {
  const token = await tokenOf('home');
  const outputs = [await berth('login', token)];
  expect(outputs[0]).toMatchObject({ code: 0, stdout: expect.stringMatching(/^Logged in to 127\.0\.0\.1 /) });
  expect([loginsFile(), dirname(loginsFile())].map((path) => statSync(path).mode & 0o777)).toEqual([0o600, 0o700]);
  expect(saved()).toMatchObject({ format: 1, current: '127.0.0.1', clusters: [{ token }] });
  expect(await reached()).toBe('home');
  outputs.push(await berth('cluster', 'ls'), await berth('cluster', 'ls', '--json'), await berth('logout'));
  expect(outputs[1].stdout).toMatch(/\n127\.0\.0\.1\* +127\.0\.0\.1:\d+ +\w{12} +admin\n$/);
  expect(JSON.stringify(outputs)).not.toMatch(new RegExp(`berth1_|${decodeToken(token).secret}`));
  expect(await reached()).toContain('no manager here');
  expect(saved().clusters).toEqual([]);
});

test('a token is read from standard input as an editor saved it', async () => {
  const stdin = Readable.from([Buffer.from(`\ufeff${await tokenOf('work', 'read')}\r\n`)]);
  const spy = vi.spyOn(process, 'stdin', 'get').mockReturnValue(stdin);
  onTestFinished(() => spy.mockRestore());
  expect((await berth('login')).code).toBe(0);
  expect(await reached()).toBe('work');
  expect((await berth('cluster', 'ls')).stdout).toMatch(/ read\n$/);
  spy.mockReturnValue(Readable.from([]));
  expect(await berth('login')).toMatchObject({ code: 2, stderr: expect.stringContaining('no token came') });
});

test('a worker says which node it is, and is not told to start a cluster', async () => {
  const folder = join(defaultDataDir(), 'agent');
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, 'identity.json'), JSON.stringify({ name: 'n3', managers: ['127.0.0.1:1'], secret: 's3' }));
  expect(await reached()).toContain('this is the node n3 of the cluster at 127.0.0.1:1;');
  expect(await reached()).not.toContain('berth up');
});

test('a token that the manager does not take is not saved', async () => {
  const good = decodeToken(await tokenOf('home'));
  for (const [token, code, cause] of [
    ['hunter2', 2, 'not a whole Berth token'],
    [await tokenOf('home', 'agent'), 1, 'only joins machines'],
    [encodeToken({ ...good, secret: 'other' }), 1, 'unknown, or was revoked'],
    [encodeToken({ ...good, caHash: 'other' }), 1, 'a different cluster'],
  ]) {
    expect(await berth('login', token)).toEqual({ code, stdout: '', stderr: expect.stringContaining(cause) });
  }
  expect(existsSync(loginsFile())).toBe(false);
});

test('a name stays with its cluster', async () => {
  for (const name of ['home', 'work', 'home']) await berth('login', await tokenOf(name));
  expect(saved()).toMatchObject({ current: '127.0.0.1', clusters: [{}, { name: '127.0.0.1-2' }] });
  for (const name of ['127.0.0.1', 'local', '../x']) {
    expect((await berth('login', await tokenOf('work'), '--name', name)).code).toBe(2);
  }
  expect(await reached()).toBe('home');
});

test('each way to name a cluster gives way to the next', async () => {
  vi.mocked(defaultDataDir).mockReturnValue(managers.work.dataDir);
  expect(await reached()).toBe('work');
  await login('work');
  await login('home');
  expect([await reached(), await reached('--cluster', 'local')]).toEqual(['home', 'work']);
  vi.stubEnv('BERTH_CLUSTER', 'work');
  expect(await reached()).toBe('work');
  vi.stubEnv('BERTH_DATA_DIR', managers.home.dataDir);
  expect(await reached()).toBe('home');
  vi.stubEnv('BERTH_TOKEN', await tokenOf('work'));
  expect([await reached(), await reached('--cluster', 'home')]).toEqual(['work', 'home']);
  expect((await berth('cluster', 'use', 'home')).stderr).toContain(
    'BERTH_TOKEN is set, and overrides the current cluster',
  );
});

test('no login stands in for a data directory that was named, or for a name that is unknown', async () => {
  await login('home');
  const empty = join(dirname(loginsFile()), 'empty');
  expect(await reached('--data-dir', empty)).toContain('no manager here');
  expect(await reached('--cluster', 'hoem')).toContain('there is no login named hoem; there are home');
  expect(await reached('--cluster', 'home', '--data-dir', empty)).toContain('give one of them');
  for (const args of [['agent'], ['restore', 'file']])
    expect((await berth(...args, '--cluster', 'home')).stderr).toContain("--cluster doesn't apply");
});

test('switching leaves a running command where it is, and a logout picks no other cluster', async () => {
  await login('home');
  await login('work');
  const running = new Context(captured().output);
  const before = await (await running.source()).find();
  await berth('cluster', 'use', 'home');
  expect([await reached(), await (await running.source()).find()]).toEqual(['home', before]);
  await berth('logout');
  expect(await reached()).toMatch(/no manager here.*\n.*run `berth cluster use work`/);
});

test('a command that changes something names the saved cluster on stderr, also if it fails', async () => {
  await login('home');
  expect((await berth('ls')).stderr).toBe('');
  expect((await berth('rm', 'demo')).stderr).toMatch(/^Cluster: home \(127\.0\.0\.1:\d+\)\nerror: there is no stack/);
  expect((await berth('token', 'agent')).stdout).toMatch(/^berth1_\S+\n$/);
});

test("under a sudo that keeps HOME, the caller's logins are neither used nor changed", async () => {
  await login('home');
  vi.mocked(defaultDataDir).mockReturnValue(managers.work.dataDir);
  if (process.getuid() === 0) chownSync(loginsFile(), 1000, 1000);
  const spy = vi.spyOn(process, 'getuid').mockReturnValue(0);
  onTestFinished(() => spy.mockRestore());
  expect(await reached()).toBe('work');
  expect((await login('work')).stderr).toContain('run this command without sudo');
});

test('a login keeps the managers that it hears of, and logins at the same time are all kept', async () => {
  const token = await tokenOf('home');
  await Promise.all(['a', 'b', 'c', 'd'].map((name) => berth('login', token, '--name', name)));
  expect(saved().clusters).toHaveLength(4);
  const context = new Context(captured().output);
  const source = await context.source();
  await source.remember(await source.find(), ['127.0.0.2:7373']);
  expect(JSON.parse((await berth('cluster', 'ls', '--json')).stdout)[0].managers).toContain('127.0.0.2:7373');
});

test.each([
  ['{"format": 2}', 'a later Berth'],
  ['{"format": 1, "current": "gone", "clusters": []}', 'not a list of logins'],
  ['{"format": 1, "current": null, "clusters": [{"token": hunter2', 'not a list of logins'],
  ['null', 'not a list of logins'],
])('the file %s is refused, unquoted and unchanged', async (text, cause) => {
  vi.mocked(defaultDataDir).mockReturnValue(managers.work.dataDir);
  mkdirSync(dirname(loginsFile()), { recursive: true });
  writeFileSync(loginsFile(), text);
  for (const stderr of [await reached(), (await login('home')).stderr]) {
    expect([stderr.includes(loginsFile()), stderr.includes(cause), stderr.includes('hunter2')]).toEqual([
      true,
      true,
      false,
    ]);
  }
  expect([readFileSync(loginsFile(), 'utf8'), await reached('--cluster', 'local')]).toEqual([text, 'work']);
});
