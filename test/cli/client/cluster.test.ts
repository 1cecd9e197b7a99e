import { execFileSync } from 'node:child_process';
import { readFileSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { Cluster, explainOldManager } from '../../../cli/client/cluster.ts';
import { startManager } from '../../../manager/index.ts';
import { decodeToken } from '../../../shared/api/token.ts';
import { InputError } from '../../../shared/util/errors.ts';
import { VERSION } from '../../../shared/util/version.ts';
import { eventually, untilPasses } from '../../support/eventually.ts';
import { berth, isolate, start } from '../support.ts';

// Commands against a real manager that has no nodes.

const log = { debug() {}, info() {}, warn() {}, error() {} };
let dataDir: string;
let manager: Awaited<ReturnType<typeof startManager>>;

/** Each start has a new port and a new local token. */
async function boot() {
  manager = await startManager({ dataDir, listen: { host: '127.0.0.1', port: 0 }, advertise: [], log });
}

// The first start loads the manager, which on a busy machine outlasts a hook's usual time.
beforeEach(async () => {
  dataDir = isolate();
  await boot();
}, 60_000);
afterEach(() => manager.stop());

function composeFile(replicas) {
  const file = join(dataDir, 'compose.yaml');
  writeFileSync(file, `services: {web: {image: app, ports: ["80"], deploy: {replicas: ${replicas}}}}`);
  return file;
}

async function json(...args) {
  const { code, stdout, stderr } = await berth(...args, '--json');
  expect(code, stderr).toBe(0);
  return JSON.parse(stdout);
}

test('a stack is deployed, listed, scaled and removed', async () => {
  expect(await json('deploy', '-f', composeFile(0), 'demo')).toMatchObject({
    stack: 'demo',
    outcome: 'converged',
    services: [{ name: 'demo_web', action: 'create' }],
  });
  expect((await berth('deploy', '-f', composeFile(0), 'demo')).stdout).toMatch(/^Unchanged: demo_web\n.*Deployed/s);
  expect(await json('scale', 'demo_web=2', '--detach')).toMatchObject({ outcome: 'detached' });
  await untilPasses(async () => expect(await json('ps', 'demo')).toMatchObject([{ state: 'pending' }, { node: null }]));
  expect((await berth('ls')).stdout).toMatch(/\ndemo_web +replicated +0\/2 +app +80\/tcp/);
  expect(await berth('rm', 'demo')).toMatchObject({ code: 0, stdout: expect.stringContaining('Removed demo.') });
  expect(await json('ls')).toEqual([]);
});

test('a deploy that has no node exits 1 with the reason, and still prints JSON', async () => {
  const { code, stdout, stderr } = await berth('deploy', '-f', composeFile(1), 'demo', '--timeout', '1s', '--json');
  expect(code).toBe(1);
  expect(stderr).toMatch(/demo_web \(0\/1 running\): .*node.*keeps trying/s);
  expect(JSON.parse(stdout).outcome).toMatch(/^(failed|timeout)$/);
});

test('a deploy that another supersedes says that it was replaced', async () => {
  const file = composeFile(1);
  const first = start('deploy', '-f', file, 'demo');
  await eventually(() => first.stdout.text.includes('Creating demo_web'));
  writeFileSync(file, 'services: {web: {image: other}}');
  await json('deploy', '-f', file, 'demo', '--detach');
  const { code, stderr } = await first.done;
  expect(code).toBe(1);
  expect(stderr).toContain('A later change replaced this one for demo_web');
  expect(stderr).not.toContain('stays in place');
});

test('with --json, a command that waits answers however early it fails, and a listing prints nothing', async () => {
  for (const [args, code, cause] of [
    [['deploy', '-f', join(dataDir, 'missing.yaml')], 2, /^can't read .*missing\.yaml/],
    [['node', 'drain', 'n1', '--timeout', 'soon'], 2, /^option .* is not a duration/],
    [['rm', 'demo'], 1, /^there is no stack demo$/],
  ]) {
    const failed = await berth(...args, '--json');
    const answer = {
      outcome: 'error',
      error: expect.stringMatching(cause),
      progress: null,
      warnings: [],
      services: [],
    };
    expect([failed.code, JSON.parse(failed.stdout)]).toEqual([code, answer]);
    expect(failed.stderr).toContain(JSON.parse(failed.stdout).error);
  }
  for (const args of ['ps demo', 'node drain n1 --plan'])
    expect(await berth(...args.split(' '), '--json')).toMatchObject({ code: 1, stdout: '' });
});

test('an unknown name exits 1 with a suggestion, and a count past the limit exits 2', async () => {
  await json('deploy', '-f', composeFile(0), 'demo');
  for (const args of [
    ['ps', 'demo_wbe'],
    ['logs', 'demo_wbe'],
    ['scale', 'demo_wbe=1'],
    ['rm', 'dmeo'],
  ]) {
    expect(await berth(...args)).toEqual({ code: 1, stdout: '', stderr: expect.stringContaining('did you mean demo') });
  }
  expect(await berth('node', 'inspect', 'a/b?c')).toMatchObject({ code: 1, stderr: expect.stringContaining('a/b?c') });
  expect((await berth('scale', 'demo_web=999999999')).code).toBe(2);
});

test('a token is printed alone, does what its kind allows, and is revoked by id, name or itself', async () => {
  const { stdout } = await berth('token', 'read', '--name', 'viewer');
  expect(stdout).toMatch(/^berth1_\S+\n$/);
  vi.stubEnv('BERTH_TOKEN', stdout);
  expect([(await berth('ls')).code, (await berth('token', 'admin')).code]).toEqual([0, 1]);
  vi.stubEnv('BERTH_TOKEN', undefined);

  const agent = await json('token', 'agent', '--role', 'manager', '--ttl', '90m');
  expect((await berth('token', 'ls')).stdout).toMatch(new RegExp(`${agent.id} .* agent +manager .* in 1h`));
  await json('token', 'admin', '--name', 'laptop');
  for (const text of [stdout.trim(), agent.id, 'laptop']) {
    const { id } = await json('token', 'revoke', text);
    expect(await json('token', 'ls')).not.toContainEqual(expect.objectContaining({ id }));
  }
  vi.stubEnv('BERTH_TOKEN', stdout);
  expect((await berth('ls')).code).toBe(1);
});

test('events prints the recent ones and exits', async () => {
  await json('deploy', '-f', composeFile(0), 'demo');
  expect((await berth('events')).stdout).toContain('demo_web');
  expect((await berth('events', '--tail', '1', '--json')).stdout).toMatch(/^\{.*\}\n$/);
  expect(await berth('events', '--tail', '0')).toEqual({ code: 0, stdout: '', stderr: '' });
});

test('events -f goes on after a restart with no event twice, and ends quietly when its reader leaves', async () => {
  await json('deploy', '-f', composeFile(0), 'before');
  const { stdout, done } = start('events', '-f', '--json');
  await eventually(() => stdout.text.includes('before_web'));
  await manager.stop();
  await boot();
  await json('deploy', '-f', composeFile(0), 'after');
  await eventually(() => stdout.text.includes('after_web'));
  stdout.destroy(Object.assign(new Error('write EPIPE'), { code: 'EPIPE' }));
  expect(await done).toMatchObject({ code: 0, stdout: (await berth('events', '--json')).stdout });
});

test('plan changes nothing, and why explains what a deploy leaves pending', async () => {
  expect(await json('plan', '-f', composeFile(2), 'demo')).toMatchObject({
    services: [{ name: 'demo_web', action: 'create', pending: 2 }],
  });
  expect(await json('ls')).toEqual([]);
  await json('deploy', '-f', composeFile(2), 'demo', '--detach');
  await untilPasses(async () => expect(await json('why', 'demo_web')).toMatchObject({ desired: 2, pending: 2 }));
  expect((await berth('why', 'demo_web')).stdout).toContain('demo_web');
  expect(await berth('why', 'demo_wbe')).toMatchObject({ code: 1, stderr: expect.stringContaining('demo_web') });
});

test('a backup replaces an earlier one, another file only if forced, and neither its key, by any name, nor what is no plain file', async () => {
  const [key, link, pipe, file] = ['key', 'link', 'pipe', 'backup'].map((name) => join(dataDir, name));
  writeFileSync(key, 'a passphrase');
  writeFileSync(file, 'notes');
  symlinkSync(key, link);
  execFileSync('mkfifo', [pipe]);
  for (const [place, cause] of [
    [key, 'is the key file'],
    [pipe, 'is not a plain file'],
  ]) {
    expect(await berth('backup', '--key-file', link, place)).toMatchObject({
      code: 2,
      stderr: expect.stringContaining(cause),
    });
  }
  expect([readFileSync(key, 'utf8'), statSync(pipe).isFIFO()]).toEqual(['a passphrase', true]);
  expect((await berth('backup', '--key-file', link, file)).stderr).toContain('is not a Berth backup');
  expect(readFileSync(file, 'utf8')).toBe('notes');
  await json('backup', '--key-file', link, '--force', file);
  expect((await json('backup', '--key-file', link, file)).bytes).toBe(statSync(file).size);
});

test('a route or a field that an older manager lacks is answered with the advice to upgrade it', async () => {
  const cluster = new Cluster(async () => decodeToken(manager.localToken));
  const refusals = await Promise.all(
    [cluster.call('GET', '/v1/later'), cluster.call('POST', '/v1/networks', { name: 'a', later: 1 })].map((call) =>
      call.catch((error) => error),
    ),
  );
  cluster.close();
  for (const { message } of refusals) {
    expect(message).not.toContain('too old');
    const older = explainOldManager(new InputError(message.replace(VERSION, '0.5.9')));
    expect(older.message).toContain(`too old for this command. Upgrade it to ${VERSION}`);
  }
});

test('a change that is passed on for the dashboard is announced like any other', async () => {
  const changing = vi.fn();
  const cluster = new Cluster(async () => decodeToken(manager.localToken), { changing });
  (await cluster.open('GET', '/v1/services')).resume();
  (await cluster.open('POST', '/v1/networks', { name: 'proxy' })).resume();
  cluster.close();
  expect(changing).toHaveBeenCalledOnce();
});
