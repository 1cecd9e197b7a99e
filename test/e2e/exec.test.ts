import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from 'vitest';
import { berthCommand } from '../../scripts/checkout.ts';
import { Cluster } from '../support/cluster.ts';
import { eventually, untilPasses } from '../support/eventually.ts';
import { BOX_1, HUB, idle, lab } from '../support/lab.ts';

const cluster = new Cluster();
const TICKS = '(i=0; while :; do i=$$((i+1)); echo "tick $$i"; usleep 100000; done) & true';
let tasks = [];

beforeAll(async () => {
  await cluster.start({ hosts: ['n1', 'n2'] });
  const box = { image: BOX_1, command: idle(TICKS), deploy: { replicas: 2 } };
  tasks = await cluster.deploy('demo', { services: { box } });
});
afterEach(({ task }) => void (task.result?.state === 'fail' && cluster.printLogs()));
afterAll(() => cluster.close());

function spawn(command) {
  const child = lab.spawn(HUB, command, { env: { BERTH_DATA_DIR: cluster.manager.dataDir, SHELL: '/bin/sh' } });
  child.stdin.on('error', () => undefined);
  // Node throws away the unread output of a child that has exited, unless something listens for it.
  for (const stream of [child.stdout, child.stderr]) stream.on('readable', () => undefined);
  onTestFinished(() => void child.kill('SIGKILL'));
  return Object.assign(child, { exited: once(child, 'exit').then(([code]) => code) });
}

const exec = (...args) => spawn(berthCommand(['exec', ...args]));
const processes = () => lab.docker(tasks[0].node, 'top', tasks[0].containerId);
const digest = (bytes) => createHash('sha256').update(bytes).digest('hex');

test('a command gets its flags, user, directory and variables, and gives its two outputs and exit code', async () => {
  const script = 'echo "$(id -u) $(pwd) $A $B [$1] [$2] [$3]"; echo oops >&2; exit 42';
  const flags = ['-u', '123', '-w', '/www', '-e', 'A=1=2', '-e', 'B', '--slot', '2'];
  const args = ['exec', ...flags, 'demo_box', 'sh', '-c', script, 'sh', '--json', '', '-V'];
  expect(await cluster.run(args, { env: { B: 'mine' } })).toEqual({
    code: 42,
    stdout: '123 /www 1=2 mine [--json] [] [-V]\n',
    stderr: 'oops\n',
  });
  const missing = await cluster.run(['exec', 'demo_box', 'nonesuch']);
  expect([126, 127]).toContain(missing.code);
  expect(missing.stdout + missing.stderr).toContain('nonesuch');
});

test.for([[[]], [['-i']], [['-T']], [['-it']]])(
  'with the flags %j, bytes pass both ways unchanged, and output goes on after the end of input',
  async ([flags]) => {
    const bytes = randomBytes(8 * 2 ** 20);
    const child = exec(...flags, 'demo_box', 'sh', '-c', 'cat; printf end');
    child.stdin.end(bytes);
    expect(digest(await buffer(child.stdout))).toBe(digest(Buffer.concat([bytes, Buffer.from('end')])));
    expect(await child.exited).toBe(0);
  },
);

test('on a terminal, a command gets one only if nothing is redirected, so files pass unchanged', async () => {
  const [dump, copy] = ['dump', 'copy'].map((name) => join(cluster.dir, name));
  const bytes = randomBytes(2 ** 20);
  writeFileSync(dump, bytes);
  const berth = berthCommand(['exec'])
    .map((word) => `'${word}'`)
    .join(' ');
  const session = `set -e; ${berth} demo_box sh -c 'cat > /dump' < ${dump}; ${berth} demo_box cat /dump > ${copy}
    ${berth} demo_box test -t 1; ${berth} -T demo_box test ! -t 1; ${berth} -t demo_box test -t 1 > /dev/null`;
  expect(await spawn(['script', '-qec', session, '/dev/null']).exited).toBe(0);
  expect(digest(readFileSync(copy))).toBe(digest(bytes));
});

test('a command ends although its input never does, and can be given none', async () => {
  expect(await exec('demo_box', 'sh', '-c', 'exit 7').exited).toBe(7);
  expect(await exec('--interactive=false', 'demo_box', 'cat').exited).toBe(0);
});

test.for([
  ['its client is killed', (child) => child.kill('SIGKILL')],
  ['the manager crashes', () => cluster.manager.kill().then(() => cluster.manager.start())],
  ['the agent is stopped', (_, agent) => agent.stop().then(() => agent.start())],
])('a command never takes it for the end of its input when %s', async ([, cut]) => {
  const { node, containerId } = tasks[0];
  const script = "trap '' HUP; rm -f /committed; read line; echo $line; while read line; do :; done; : > /committed";
  const child = exec('demo_box', 'sh', '-c', script);
  child.stdin.write('begin\n');
  await once(child.stdout, 'readable');
  await cut(child, cluster.agents[node]);
  expect(await child.exited).not.toBe(0);
  await untilPasses(async () => expect(await processes()).not.toContain('committed'));
  expect(await lab.docker(node, 'exec', containerId, 'ls', '/')).not.toContain('committed');
  await eventually(() => cluster.berth('exec', '--node', node, 'demo_box', 'true'));
});

test('a command that leaves its input unread loses no output, even to a reader that comes late', async () => {
  const child = exec('-i', 'demo_box', 'sh', '-c', 'head -c 500000 /dev/zero; touch /done; exit 3');
  child.stdin.end(Buffer.alloc(16 * 2 ** 20));
  await eventually(() => lab.docker(tasks[0].node, 'exec', tasks[0].containerId, 'ls', '/done'));
  expect((await buffer(child.stdout)).length).toBe(500_000);
  expect(await child.exited).toBe(3);
});

test("a reader that doesn't read holds its command back and no other, and when it goes the command ends", async () => {
  const child = exec('demo_box', 'sh', '-c', 'head -c 50000000 /dev/zero; touch /flooded; sleep 4321');
  await once(child.stdout, 'readable');
  expect(await cluster.run(['exec', 'demo_box', 'ls', '/flooded'])).toMatchObject({ code: 1 });
  expect(await processes()).toContain('50000000');
  child.kill('SIGKILL');
  await untilPasses(async () => expect(await processes()).not.toMatch(/50000000|4321/));
});

test('a terminal is raw, follows resizes, and is given back as it was', async () => {
  const ttyFile = join(cluster.dir, 'tty');
  const berth = berthCommand(['exec', '-it', 'demo_box', 'sh']).map((word) => `'${word}'`);
  const session = `tty > ${ttyFile}; stty rows 30 cols 100; was=$(stty -g); ${berth.join(' ')}; echo "code $?"
    test "$was" = "$(stty -g)" && echo restored`;
  const child = spawn(['script', '-qec', session, '/dev/null']);
  let screen = '';
  const shows = (text, keys = '') =>
    untilPasses(() => {
      screen += child.stdout.read() ?? '';
      if (!screen.includes(text) && keys) child.stdin.write(keys);
      expect(screen).toContain(text);
    });
  await shows('# ');
  await shows('30 100', 'stty size\r');
  await lab.output(HUB, ['sh', '-c', `stty -F "$(cat ${ttyFile})" rows 41 cols 123`]);
  await shows('41 123', 'stty size\r');

  child.stdin.write('sleep 5432\r');
  await untilPasses(async () => expect(await processes()).toContain('sleep 5432'));
  child.stdin.write('\x03');
  await untilPasses(async () => expect(await processes()).not.toContain('sleep 5432'));
  child.stdin.write('exit 5\r');
  await shows('code 5');
  await shows('restored');
});

test("a slot's log and the events are followed through a manager's crash, with no line lost or repeated", async () => {
  const [logs, events] = [cluster.follow('logs', '-f', '-n', '1', 'demo_box.2'), cluster.follow('events', '-f')];
  const ticks = () => [...logs.log.matchAll(/\| tick (\d+)\n/g)].map(([, n]) => Number(n));
  await eventually(() => ticks().length > 0 && events.log.includes('demo_box'));
  await cluster.manager.kill();
  await untilPasses(() => expect(logs.log).toContain('still trying'));
  const before = ticks().length;
  cluster.manager.start();
  await cluster.nodesReady();
  await cluster.berth('network', 'create', 'afterwards');
  await eventually(() => ticks().length > before + 5 && events.log.includes('afterwards'));
  expect(ticks()).toEqual(ticks().map((_, index) => ticks()[0] + index));
  expect(logs.log).not.toContain('demo_box.1');
  await Promise.all([logs.kill(), events.kill()]);
});

test('a cut ends a command, and costs logs a warning and a follower no line', async () => {
  const { node } = tasks[0];
  const ticksOf = (log) => [...log.matchAll(new RegExp(`@${node} +\\| tick (\\d+)\n`, 'g'))].map(([, n]) => Number(n));
  const backlog = (await cluster.berth('logs', '--json', 'demo')).split('\n').map((line) => JSON.parse(line));
  expect(new Set(backlog.map((line) => line.node)).size).toBe(2);
  expect(backlog.map(({ time }) => time)).toEqual(backlog.map(({ time }) => time).sort());
  const follower = cluster.follow('logs', '-f', 'demo');
  const child = exec('demo_box', 'sh', '-c', 'echo up; sleep 600');
  await once(child.stdout, 'readable');
  await eventually(() => ticksOf(follower.log).length > 0);

  await lab.cut(node);
  const during = await cluster.run(['logs', '-n', '1', 'demo']);
  await untilPasses(() => expect(follower.log).toContain(`${node} is not answering`));
  const before = ticksOf(follower.log).length;
  await lab.heal(node);
  expect(during).toMatchObject({ code: 0, stdout: expect.stringContaining('tick') });
  expect(during.stderr).toContain(`${node} is not answering`);
  await eventually(() => ticksOf(follower.log).length > before + 20);
  const ticks = ticksOf(follower.log);
  expect(ticks).toEqual(ticks.map((_, index) => index + 1));

  await cluster.agents[node].kill();
  expect(await child.exited).toBe(1);
  expect(String(await buffer(child.stderr))).toContain('the connection to its node was lost');
});
