import { execFileSync, spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import {
  chmodSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir, userInfo } from 'node:os';
import { join } from 'node:path';
import { PassThrough, Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { afterAll, afterEach, beforeAll, beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { readAccess } from '../../../../cli/daemon/repository-flags.ts';
import { tagsOfPart } from '../../../../manager/core/snapshots/sets.ts';
import { Locked, Restic } from '../../../../manager/workers/snapshots/restic.ts';
import { despiteLocks, newRunView } from '../../../../manager/workers/snapshots/runs.ts';
import { readRepository } from '../../../../shared/model/restic.ts';
import { systemClock } from '../../../../shared/util/clock.ts';
import { eventually } from '../../../support/eventually.ts';
import { part } from '../../core/snapshots/support.ts';
import { LACKS_RESTIC } from './support.ts';

vi.setConfig({ testTimeout: 90_000, hookTimeout: 90_000 });

const { signal } = new AbortController();
const dir = mkdtempSync(join(tmpdir(), 'berth-restic-'));
const access = { repository: join(dir, 'repository'), password: 'correct horse', environment: {} };
const env = { ...process.env, RESTIC_REPOSITORY: access.repository, RESTIC_PASSWORD: access.password };
const restic = new Restic(access);
const HEADING = { cluster: 'c', id: 'aa', number: 1, node: 'n1', atMs: 5, pausedMs: 7, isManual: true, images: [] };

const filesIn = (folder) => readdirSync(join(access.repository, folder));
const upload = (stream, more = {}) => ({ file: 'data.tar', host: 'n1', tags: ['berth'], stream, ...more });
const locked = () => eventually(() => filesIn('locks').some((name) => /^\w{64}$/.test(name)), { intervalMs: 20 });

async function dumped(from, saved) {
  const stream = new PassThrough();
  return (await Promise.all([buffer(stream), from.dump(saved, stream, signal)]))[0];
}

beforeAll(async () => void (LACKS_RESTIC || (await restic.openOrCreate(signal))));
beforeEach(({ skip }) => skip(LACKS_RESTIC, 'restic is not installed'));
afterEach(() => void vi.unstubAllEnvs());
afterAll(() => rmSync(dir, { recursive: true, force: true }));

test('a part comes back with its bytes and all that its tags hold', async () => {
  const odd = 'a,b: "c" 100% ü\n';
  const saved = part(`/srv/${odd}`, ['demo_db'], {
    target: `/${odd}`,
    labels: { [odd]: '' },
    options: { o: 'bind,ro' },
  });
  const bytes = randomBytes(3_000_000);
  await restic.save(upload(Readable.from(bytes), { tags: tagsOfPart(HEADING, 1, saved) }), signal);
  const { sets } = await restic.contents(signal);
  expect(sets).toMatchObject([{ ...HEADING, parts: [saved] }]);
  expect((await dumped(restic, sets[0].parts[0])).equals(bytes)).toBe(true);
});

test('a stream that has ended is not saved if its sender then fails', async () => {
  const before = filesIn('snapshots');
  const whole = locked().then(() => Promise.reject(new Error('tar failed')));
  await expect(restic.save(upload(Readable.from('half'), { whole }), signal)).rejects.toThrow('tar failed');
  expect(filesIn('snapshots')).toEqual(before);
  await restic.removeStaleLocks(signal);
});

test('half a stream is not saved when the manager is killed', async () => {
  const before = filesIn('snapshots');
  const script = `
    import { Restic } from ${JSON.stringify(new URL('../../../../manager/workers/snapshots/restic.ts', import.meta.url).pathname)};
    const upload = { file: 'half.tar', host: 'n1', tags: [], stream: process.stdin };
    await new Restic(${JSON.stringify(access)}).save(upload, new AbortController().signal);`;
  const { build } = await import('esbuild');
  await build({
    stdin: { contents: script, resolveDir: dir },
    bundle: true,
    platform: 'node',
    format: 'esm',
    outfile: join(dir, 'manager.mjs'),
  });
  const manager = spawn(process.execPath, [join(dir, 'manager.mjs')]);
  manager.stdin.write('half');
  await locked();
  const children = readFileSync(`/proc/${manager.pid}/task/${manager.pid}/children`, 'utf8').trim().split(' ');
  manager.kill('SIGKILL');
  await eventually(() => children.every((pid) => !existsSync(`/proc/${pid}/cwd`)));
  expect(filesIn('snapshots')).toEqual(before);
  await restic.removeStaleLocks(signal);
});

test("a live lock is left alone, and a killed restic's is removed", async () => {
  const other = spawn('restic', ['--no-cache', 'backup', '--stdin'], { env });
  onTestFinished(() => void other.kill('SIGKILL'));
  await locked();
  const prune = () =>
    despiteLocks(systemClock, { view: newRunView('create'), restic, signal }, () => restic.prune(signal), 0);
  await expect(prune()).rejects.toBeInstanceOf(Locked);
  await restic.check(signal);
  expect(filesIn('locks')).toHaveLength(1);
  other.kill('SIGKILL');
  await once(other, 'exit');
  await prune();
  expect(filesIn('locks')).toEqual([]);
});

test('a password file means the same as to restic itself', async () => {
  const file = join(dir, 'password');
  for (const content of ['\ufeffcorrect horse\r\n', Buffer.from('\ufeff correct horse\n\n', 'utf16le')]) {
    writeFileSync(file, content);
    expect(await readAccess(access.repository, { passwordFile: file })).toMatchObject({ password: access.password });
    execFileSync('restic', ['--no-cache', '--no-lock', '-r', access.repository, '-p', file, 'cat', 'config']);
  }
  writeFileSync(file, Buffer.from([0x80, 0x81]));
  await expect(readAccess('/r', { passwordFile: file })).rejects.toThrow('is not text');
});

test('errors say what is wrong, and only setup creates a repository', async () => {
  const at = (repository, password = 'x') => new Restic({ repository, password, environment: {} });
  await expect(at(access.repository).openOrCreate(signal)).rejects.toThrow('the password does not open');
  await expect(at(dir).openOrCreate(signal)).rejects.toThrow('has files in it, and is no restic repository');
  await expect(at(join(dir, 'unmounted')).save(upload(Readable.from('x')), signal)).rejects.toThrow(
    /unmounted.*config/,
  );
  expect(existsSync(join(dir, 'unmounted'))).toBe(false);
  expect(() => readRepository('backups')).toThrow('relative path');
  expect(() => readRepository('https://me:hunter2@host/x')).toThrow('https://me:***@host/x is not a repository');
  vi.stubEnv('PATH', dir);
  await expect(restic.contents(signal)).rejects.toThrow("restic is not installed on the manager's host");
});

test('a repository is created, written and read over SFTP', async ({ skip }) => {
  skip(!process.env.CI && !existsSync('/usr/sbin/sshd'), 'sshd is not installed');
  const ssh = join(dir, 'ssh');
  mkdirSync(ssh);
  for (const key of ['host', 'user'])
    execFileSync('ssh-keygen', ['-q', '-t', 'ed25519', '-N', '', '-f', join(ssh, key)]);
  if (process.getuid() === 0) mkdirSync('/run/sshd', { recursive: true });
  const options = [
    `AuthorizedKeysFile=${ssh}/user.pub`,
    'StrictModes=no',
    'Subsystem=sftp internal-sftp',
    'UsePAM=yes',
  ];
  const args = ['-i', '-f', '/dev/null', '-h', join(ssh, 'host'), ...options.flatMap((option) => ['-o', option])];
  const server = createServer({ pauseOnConnect: true }, (socket) => {
    spawn('/usr/sbin/sshd', args, { stdio: [socket, socket, 'ignore'] });
    socket.destroy();
  }).listen(0, '127.0.0.1');
  onTestFinished(() => void server.close());
  await once(server, 'listening');
  // ssh reads its settings from the user's real home, which a test must not change.
  const flags = `-F /dev/null -i ${ssh}/user -o UserKnownHostsFile=${ssh}/known -o StrictHostKeyChecking=accept-new`;
  writeFileSync(join(ssh, 'ssh'), `#!/bin/sh\nexec /usr/bin/ssh ${flags} "$@"\n`, { mode: 0o755 });
  vi.stubEnv('PATH', `${ssh}:${process.env.PATH}`);
  const repository = `sftp://${userInfo().username}@127.0.0.1:${server.address().port}/${ssh}/repository`;
  const remote = new Restic({ ...access, repository });
  expect(await remote.openOrCreate(signal)).toMatchObject({ isNew: true });
  const resticId = await remote.save(upload(Readable.from('far away')), signal);
  expect(String(await dumped(remote, { resticId, file: '/data.tar' }))).toBe('far away');
});

test('damage fails the check, and never looks like the end of a file', async () => {
  const packs = () =>
    readdirSync(join(access.repository, 'data'), { recursive: true }).filter((path) => path.includes('/'));
  const before = packs();
  const resticId = await restic.save(upload(Readable.from(randomBytes(500_000))), signal);
  const paths = packs().flatMap((path) => (before.includes(path) ? [] : join(access.repository, 'data', path)));
  const pack = paths.find((path) => readFileSync(path).length > 400_000);
  chmodSync(pack, 0o600);
  writeFileSync(pack, readFileSync(pack).fill(0, 1000, 1010));
  await expect(restic.check(signal)).rejects.toThrow('repository contains errors');
  const stream = new PassThrough().resume();
  await expect(restic.dump({ resticId, file: '/data.tar' }, stream, signal)).rejects.toThrow();
  expect(stream.writableEnded).toBe(false);
});
