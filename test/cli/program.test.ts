import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeEach, expect, test, vi } from 'vitest';
import { parse } from 'yaml';
import { defaultDataDir, explainUnreadable } from '../../cli/client/credential.ts';
import { readLabelChange } from '../../cli/commands/node.ts';
import { Context } from '../../cli/context.ts';
import { agentSettings, managerSettings } from '../../cli/daemon/flags.ts';
import { readSinceMs } from '../../cli/flags.ts';
import { buildProgram } from '../../cli/program.ts';
import { encodeToken } from '../../shared/api/token.ts';
import { VERSION } from '../../shared/util/version.ts';
import { berth, captured, isolate } from './support.ts';

let dataDir: string;
beforeEach(() => {
  dataDir = isolate();
});

const newProgram = () => buildProgram(new Context(captured().output));

async function flagsOf(name, ...args) {
  const program = await newProgram();
  const command = program.commands.find((each) => each.name() === name).action(() => {});
  await program.parseAsync([name, ...args], { from: 'user' });
  return command.opts();
}

test('--version prints the version alone', async () => {
  expect(await berth('--version')).toEqual({ code: 0, stdout: `${VERSION}\n`, stderr: '' });
});

test.each([
  [[], 'Usage: berth'],
  [['deplyo'], 'Did you mean deploy?'],
  [['ls', 'extra'], 'too many arguments'],
  [['ps', ''], 'an argument is empty'],
  [['rm'], "missing required argument 'stack'"],
  [['rm', 'demo', '--timeout', 'soon'], '"soon" is not a duration'],
  [['scale', 'demo_web'], 'write SERVICE=N'],
  [['scale', 'demo_web=-1'], '"-1" is not a number of replicas'],
  [['scale', 'a=1', 'a=2'], 'a is given twice'],
  [['rollback', 'demo', '--to', '0'], 'a number that `berth history` lists'],
  [['rebalance', 'demo', ''], 'an argument is empty'],
  [['logs', 'demo', '--tail', '1.5'], 'whole number'],
  [['logs', 'demo', '--since', '2026-13-45'], 'write a duration'],
  [['node', 'label', 'n1', 'ssd'], 'KEY- to remove one'],
  [['token', 'agent', '--role', 'boss'], 'worker, manager'],
  [['token', 'admin', '--ttl', '0'], 'at least'],
  [['manager', '--node-timeout', '1s'], 'at least 2s'],
  [['manager', '--listen', 'a:b:c'], 'is not an address'],
  [['manager', '--advertise', '0.0.0.0:7373'], '--advertise: "0.0.0.0:7373" names no host'],
  [['agent', '--advertise', '127.0.0.1:80'], 'with no port'],
  [['agent', '--label', 'ssd'], '--label KEY=VALUE'],
  [['agent', '--join', 'nonsense'], '--join: that is not a whole Berth token'],
  [['up', 'demo'], 'with -f'],
  [['deploy', '-f', '/nowhere/compose.yaml'], '/nowhere/compose.yaml'],
])('berth %j exits 2 and says "%s"', async (args, message) => {
  expect(await berth(...args)).toEqual({ code: 2, stdout: '', stderr: expect.stringContaining(message) });
});

test('a token after a misspelt flag is not repeated', async () => {
  const token = encodeToken({ managers: ['127.0.0.1:1'], caHash: 'hash', secret: 'secret' });
  const { code, stderr } = await berth('agent', `--jion=${token}`);
  expect([code, stderr.includes('--jion'), stderr.includes(token)]).toEqual([2, true, false]);
});

test('--data-dir counts before and after the command, and over its variable', async () => {
  const other = join(dataDir, 'other');
  for (const args of [
    ['--data-dir', other, 'node', 'ls'],
    ['node', 'ls', '--data-dir', other],
  ]) {
    expect(await berth(...args)).toMatchObject({ code: 1, stderr: expect.stringContaining(`here: ${other} holds`) });
  }
  expect((await berth('ls')).stderr).toContain(`no manager here: ${dataDir} holds`);
});

test('a token file that may not be read is not reported as a missing manager', () => {
  const denied = Object.assign(new Error('denied'), { code: 'EACCES' });
  expect(explainUnreadable(denied, '/data').message).toMatch(/^no permission to read \/data\/.*use sudo/);
});

test('a broken BERTH_TOKEN is named and not quoted', async () => {
  vi.stubEnv('BERTH_TOKEN', 'hunter2');
  const { code, stderr } = await berth('ls');
  expect([code, stderr.includes('BERTH_TOKEN'), stderr.includes('hunter2')]).toEqual([2, true, false]);
});

test('the default data directory depends on the user', () => {
  expect(defaultDataDir({ XDG_DATA_HOME: '/x' }, 0)).toBe('/var/lib/berth');
  expect(defaultDataDir({ XDG_DATA_HOME: '/x' }, 1000)).toBe('/x/berth');
  expect(defaultDataDir({ XDG_DATA_HOME: '' }, 1000)).toMatch(/\/\.local\/share\/berth$/);
});

test('every flag of a daemon has a variable', async () => {
  const daemons = (await newProgram()).commands.filter((command) =>
    ['up', 'manager', 'agent'].includes(command.name()),
  );
  const variables = daemons.flatMap((daemon) => daemon.options.map((option) => option.envVar));
  expect(variables).toContain('BERTH_NODE_TIMEOUT');
  for (const variable of variables) expect(variable).toMatch(/^BERTH_[A-Z_]+$/);
});

test('variables hold lists, and a flag replaces its variable', async () => {
  vi.stubEnv('BERTH_LABEL', 'disks=ssd,hdd, rack=a');
  vi.stubEnv('BERTH_MANAGER', 'one,two:9');
  expect(agentSettings(await flagsOf('agent'))).toEqual({
    labels: { disks: 'ssd,hdd', rack: 'a' },
    managers: ['one:7373', 'two:9'],
  });
  expect(agentSettings(await flagsOf('agent', '--label', 'a=1,b=2')).labels).toEqual({ a: '1,b=2' });
});

test('an advertised address takes the port that the manager listens on', async () => {
  expect(managerSettings(await flagsOf('up', '--listen', '7000', '--advertise', 'nas', '--node-timeout', '3'))).toEqual(
    {
      listen: { host: '', port: 7000 },
      advertise: ['nas:7000'],
      nodeTimeoutMs: 3000,
      lookUpImages: true,
      network: {},
      updateCheckMinute: 240,
    },
  );
});

test('a label whose value ends in a dash is set, not removed', () => {
  expect(readLabelChange(['grade=a-', 'rack-', 'empty='])).toEqual({
    setLabels: { grade: 'a-', empty: '' },
    removeLabels: ['rack'],
  });
});

test('--since takes a duration or a time', () => {
  expect(readSinceMs('1m', 100_000)).toBe(40_000);
  expect(readSinceMs('1970-01-01T00:00:05Z', 100_000)).toBe(5000);
  expect(readSinceMs('2026-01-31', 0)).toBe(new Date(2026, 0, 31).getTime());
});

test('config prints the same project as YAML and as JSON, with warnings on stderr and no cluster', async () => {
  const file = join(dataDir, 'compose.yaml');
  writeFileSync(
    file,
    'services: {web: {image: "app${BERTH_UNSET}", restart: "no", command: ["a\\e[2J\\x9b\\tb\\nc"]}}',
  );
  const [yaml, json] = [await berth('config', '-f', file, 'demo'), await berth('config', '-f', file, 'demo', '--json')];
  expect(JSON.parse(json.stdout)).toMatchObject({ name: 'demo', services: { web: { image: 'app' } } });
  expect(parse(yaml.stdout, { version: '1.1' })).toEqual(JSON.parse(json.stdout));
  expect(json.stderr).toMatch(/^warning: .*BERTH_UNSET/);
  expect(yaml.stdout + json.stdout).not.toMatch(/[^\P{Cc}\n]/u);
});
