import { execFileSync, spawnSync } from 'node:child_process';
import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeEach, expect, test, vi } from 'vitest';
import { mergeSettings } from '../../../cli/install/settings.ts';
import { ROLES, settingsIn, unitName } from '../../../cli/install/unit.ts';
import { berthCommand } from '../../../scripts/checkout.ts';
import { encodeToken } from '../../../shared/api/token.ts';
import { berth, isolate, scratch } from '../support.ts';

const TOKEN = encodeToken({ managers: ['127.0.0.1:1'], caHash: 'hash', secret: 'the-secret' });
const ODD = 'a %n $HOME "q" \'s\' \\ ; \u0085\nExecStartPre=/no/such\\';

beforeEach(() => {
  for (const name of ['DOCKER_TLS_VERIFY', 'DOCKER_CERT_PATH', 'NODE_EXTRA_CA_CERTS']) vi.stubEnv(name, undefined);
});

async function printed(...args) {
  const { code, stdout, stderr } = await berth('install', ...args, '--print');
  expect([code, stderr]).toEqual([0, '']);
  return stdout;
}

test("systemd accepts each role's unit, whatever text it holds", async () => {
  isolate();
  const dir = scratch();
  vi.stubEnv('DOCKER_HOST', `unix:///${ODD}`);
  for (const role of ROLES) {
    const flags = role === 'manager' ? [] : ['--label', `note=${ODD}`];
    const text = await printed(role, ...flags, '--data-dir', '/srv/my "50%" $data\\');
    expect(text).not.toMatch(/^ExecStartPre/m);
    writeFileSync(join(dir, unitName(role)), text);
  }
  const files = readdirSync(dir).map((name) => join(dir, name));
  const { status, stdout, stderr } = spawnSync('systemd-analyze', ['verify', ...files], { encoding: 'utf8' });
  // It also remarks on the machine's own units.
  expect([status, (stdout + stderr).split('\n').filter((line) => line.includes('berth'))]).toEqual([0, []]);
});

test('a unit keeps flags and variables as they were typed, with whole paths, and never the token', async () => {
  const dataDir = isolate();
  const cwd = vi.spyOn(process, 'cwd').mockReturnValue(dataDir);
  writeFileSync(join(dataDir, 'agent.yaml'), 'class: small');
  vi.stubEnv('BERTH_LABEL', 'zone=a,disks=ssd,hdd');
  vi.stubEnv('BERTH_NAME', 'overruled');
  vi.stubEnv('BERTH_TOKEN', TOKEN);
  const text = await printed('agent', '--join', TOKEN, '--name', 'pi', '--config', 'agent.yaml').finally(() =>
    cwd.mockRestore(),
  );
  expect(settingsIn(text)).toEqual({
    flags: ['--name=pi', `--config=${dataDir}/agent.yaml`, '--label=zone=a', '--label=disks=ssd,hdd'],
    dataDir,
    env: { DOCKER_HOST: process.env.DOCKER_HOST },
  });
  expect(text).not.toContain('berth1_');
  expect(await printed('manager', '--listen', '7000', '--node-timeout', '1m')).toContain(
    '"--listen=7000" "--node-timeout=1m"',
  );
});

test.each([
  ['unix:///run/mine.sock', '/run/mine.sock'],
  ['mine.sock', join(process.cwd(), 'mine.sock')],
  ['off', 'off'],
])('--swarm-api %s means in a unit what it means to a manager', async (typed, kept) => {
  isolate();
  expect(settingsIn(await printed('manager', '--swarm-api', typed)).flags).toEqual([`--swarm-api=${kept}`]);
});

test.each([
  [['agent', '--label', 'zone'], 'write --label KEY=VALUE'],
  [['agent', '--join', 'berth1_half'], 'not a whole Berth token'],
  [['agent', '--config', '/no/such.yaml'], "can't read /no/such.yaml"],
  [['up', '--reserved-memory', 'lots'], '--reserved-memory'],
  [['up', '-f', 'compose.yaml'], "unknown option '-f'"],
  [['manager', '--store', 'etcd://me:secret@db'], '--store takes no user'],
  [['manager', '--join', TOKEN], 'a standby needs the --store'],
  [['manager', '--backup-dir', '/srv'], 'need both'],
  [['manager', '--data-dir', '/srv/a\nb'], 'control character'],
])('install %j is refused', async (args, cause) => {
  isolate();
  expect(await berth('install', ...args, '--print')).toEqual({
    code: 2,
    stdout: '',
    stderr: expect.stringContaining(cause),
  });
});

test('a password in DOCKER_HOST reaches neither a unit nor the error', async () => {
  isolate();
  vi.stubEnv('DOCKER_HOST', 'ssh://me:swordfish@127.0.0.1');
  const { code, stdout, stderr } = await berth('install', 'agent', '--print');
  expect([code, (stdout + stderr).includes('swordfish')]).toEqual([2, false]);
});

test('no flags keep the installed ones, any flag replaces them, and an empty variable drops one', () => {
  isolate();
  vi.stubEnv('DOCKER_HOST', undefined);
  const earlier = { flags: ['--store=etcd://db'], dataDir: '/data', env: { DOCKER_HOST: 'unix:///other.sock' } };
  expect(mergeSettings({ flags: [], dataDir: '/data' }, earlier)).toEqual(earlier);
  expect(mergeSettings({ flags: ['--listen=:1'], dataDir: '/data' }, earlier)).toEqual({
    ...earlier,
    flags: ['--listen=:1'],
  });
  vi.stubEnv('DOCKER_HOST', '');
  expect(mergeSettings({ flags: [], dataDir: '/data' }, earlier).env).toEqual({});
});

test("somebody else's unit has no settings", () => {
  expect(['[Service]\nExecStart=berth up', '# Settings: mine', '# Settings: {}'].map(settingsIn)).toEqual([
    undefined,
    undefined,
    undefined,
  ]);
});

test('--join - takes the token from a pipe, as any editor saves it, and stops reading one that never ends', () => {
  isolate();
  const [node, ...args] = berthCommand(['install', 'agent', '--join', '-', '--print']);
  expect(execFileSync(node, args, { input: `\ufeff${TOKEN}\r\n`, encoding: 'utf8' })).toContain('ExecStart=');
  const endless = spawnSync('sh', ['-c', 'yes | "$@"', 'sh', node, ...args], { encoding: 'utf8' });
  expect([endless.status, endless.stderr]).toEqual([2, expect.stringContaining('not a whole Berth token')]);
});
