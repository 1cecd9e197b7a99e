import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, expect, onTestFinished, test } from 'vitest';
import { berthCommand } from '../../scripts/checkout.ts';
import { BOX_1, Lab } from '../../scripts/lab/lab.ts';
import { output, run } from '../../scripts/process.ts';
import { copyCheckout, npmStart } from '../support/checkout.ts';
import { eventually, untilPasses } from '../support/eventually.ts';
import { HUB, lab, resetLab, runningContainers } from '../support/lab.ts';
import { SQLITE } from '../support/programs.ts';
import { spread } from '../support/stacks.ts';

afterEach(resetLab);

async function pageOf(start, host, on = lab) {
  const url = await eventually(() => /answers at (http:\S+)/.exec(start.output)?.[1] ?? expect.fail(start.output));
  return on.output(host, ['busybox', 'wget', '-qO-', url]);
}

async function programsOn(host, on = lab) {
  const pids = await output(['ip', 'netns', 'pids', `${on.prefix}.${host}`]);
  return pids.split('\n').map((pid) => readFileSync(`/proc/${pid}/comm`, 'utf8').trim());
}

/** Every line about Berth in the host's devices, firewalls and Docker networks, and the example's image. */
async function tracesOn(host) {
  const listings = 'ip -o link; iptables-save; nft list tables; docker network ls; docker images berth-hello';
  return (await lab.output(host, ['sh', '-ec', listings])).split('\n').filter((line) => line.includes('berth'));
}

const NOTES_STACK = {
  name: 'notes',
  services: {
    db: {
      image: BOX_1,
      command: ['sh', '-c', 'trap exit TERM; echo started >>/data/log; sleep 1000 & wait'],
      volumes: ['data:/data'],
    },
  },
  volumes: { data: {} },
};

test("npm start builds, prints a URL that answers, leaves only the user's data on Ctrl-C and on SIGTERM, and works again", async () => {
  const checkout = copyCheckout({ isBuilt: false });
  const ctrlC = (child) => process.kill(-child.pid, 'SIGINT');
  const berth = (...args) =>
    lab.output('n1', berthCommand(args, checkout), { env: { BERTH_DATA_DIR: join(checkout, '.berth/data') } });
  const file = join(checkout, 'notes.json');
  writeFileSync(file, JSON.stringify(NOTES_STACK));
  const starts = [];
  for (const stop of [ctrlC, (child) => child.kill('SIGTERM')]) {
    const start = npmStart('n1', checkout);
    expect(await pageOf(start, 'n1')).toContain('Hello from Berth');
    if (stop === ctrlC) await berth('deploy', '-f', file);
    starts.push('started');
    await untilPasses(async () => expect(await berth('exec', 'notes_db', 'cat', '/data/log')).toBe(starts.join('\n')));
    expect(await tracesOn('n1')).not.toEqual([]);

    stop(start.child);
    expect(await start.exitCode, start.output).toBe(0);
    expect(await runningContainers(['n1'], { all: true })).toEqual([]);
    expect(await programsOn('n1')).not.toContain('node');
    expect(await tracesOn('n1')).toEqual([]);
    expect(start.output).toContain('Stopping notes_db');
  }
});

test('npm start runs an engine of its own where there is none, for as long as it lasts', async () => {
  // An engine leaves its FORWARD policy of DROP behind, which on the shared hub would part the hosts from each other.
  const own = await Lab.up(`${lab.name}-bare`, 1);
  onTestFinished(() => own.down());
  const before = await programsOn(HUB, own);
  const start = npmStart(HUB, copyCheckout(), { env: { DOCKER_HOST: undefined }, on: own });
  expect(await pageOf(start, HUB, own)).toContain('Hello from Berth');

  start.child.kill('SIGTERM');
  expect(await start.exitCode, start.output).toBe(0);
  await untilPasses(async () => expect(await programsOn(HUB, own)).toEqual(before));
});

test('npm start names a DOCKER_HOST that does not answer, and starts no engine in its place', async () => {
  const start = npmStart(HUB, copyCheckout());
  expect(await start.exitCode).toBe(1);
  expect(start.output).toContain(`no Docker engine answers at DOCKER_HOST (unix://${lab.socket(HUB)})`);
});

test('npm run lab gives three joined hosts that run the example, and takes them away again', async () => {
  const own = new Lab(`${lab.name}-user`);
  onTestFinished(() => own.down());
  const options = { cwd: copyCheckout(), env: { ...process.env, BERTH_LAB: own.name } };
  const command = (...args) => ['npm', 'run', '--silent', 'lab', '--', ...args];
  const npmLab = (...args) => output(command(...args), options);

  expect(await npmLab()).toContain('n3 (10.77.0.13)');
  await npmLab('berth', 'deploy', '-f', 'examples/hello/compose.yaml');
  await npmLab('berth', 'scale', 'hello_web=3');
  const tasks = JSON.parse(await npmLab('berth', 'ps', '--json'));
  expect(spread(tasks)).toEqual({ n1: 1, n2: 1, n3: 1 });
  const [{ address, published }] = tasks[0].ports;
  expect(await eventually(() => npmLab('on', 'hub', 'busybox', 'wget', '-qO-', `${address}:${published}`))).toContain(
    'Hello',
  );

  expect(await npmLab('images', 'sqlite')).toBe(SQLITE);
  expect(await npmLab('on', 'n1', 'docker', 'run', '--rm', SQLITE, 'sqlite3', ':memory:', 'SELECT 6 * 7')).toBe('42');

  await npmLab('cut', 'n2');
  expect(await run(command('on', 'n1', 'busybox', 'ping', '-c1', '-W1', 'n2'), options)).toMatchObject({ code: 1 });
  await npmLab('heal', 'n2');
  await eventually(() => npmLab('on', 'n1', 'busybox', 'ping', '-c1', '-W1', 'n2'));
  expect(await run(command('cut'), options)).toMatchObject({ code: 2, stderr: expect.stringContaining('Usage') });

  await npmLab('down');
  expect(Lab.names()).not.toContain(own.name);
});
