import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { decodeToken } from '../../shared/api/token.ts';
import { SWARM_SOCKET } from '../../shared/model/swarm-socket.ts';
import { DEFAULT_PORT } from '../../shared/util/address.ts';
import { clientOf } from '../manager/running.ts';
import { startCluster } from '../support/cluster.ts';
import { eventually, untilPasses } from '../support/eventually.ts';
import { BOX_1, HUB, idle, lab } from '../support/lab.ts';

const MARK = 'k4nary';
const once = { image: BOX_1, restart: 'no' };
const checked = (check) => ({ ...once, command: idle(), healthcheck: { test: check, interval: '0.2s', retries: 1 } });
const hooked = (hook) => ({ ...once, command: idle(), post_start: [hook] });

/** Each but `kept` fails, in words that quote the canary. */
function servicesWith(canary) {
  const line = `app --token ${canary}`;
  return {
    line: { ...once, entrypoint: [line] },
    path: { ...once, entrypoint: [`/bin/sh/${line}`] },
    variable: { ...once, command: [`TOKEN=${canary}`, 'app'] },
    init: { ...once, init: true, entrypoint: [line] },
    check: checked(['CMD', line]),
    shell: checked(`ls /none/${canary}`),
    hook: hooked({ command: [line] }),
    prints: hooked({ command: ['sh', '-c', 'echo $${URL#*:}; exit 1'], environment: { URL: `db://ann:${canary}@db` } }),
    share: { ...once, command: idle(), volumes: ['nas:/nas'] },
    kept: {
      image: BOX_1,
      command: idle(`: ${canary}`),
      environment: { PASSWORD: canary },
      volumes: ['data:/data'],
      logging: { options: { tag: canary } },
      pre_stop: [{ command: ['ls', `/none/${canary}`] }],
    },
  };
}

function stackWith(canary) {
  const nas = { driver_opts: { type: 'nonesuch', device: '//nas/a', o: `username=ann,password=${canary}` } };
  return { services: servicesWith(canary), volumes: { data: {}, nas } };
}

function filesWithMark(folder) {
  const paths = readdirSync(folder, { recursive: true }).map((name) => join(folder, name));
  return paths.filter(
    (path) => statSync(path, { throwIfNoEntry: false })?.isFile() && readFileSync(path).includes(MARK),
  );
}

async function askSwarm(path) {
  const options = JSON.stringify({ socketPath: SWARM_SOCKET, path });
  return lab.output(HUB, [process.execPath, '-e', `http.get(${options}, (answer) => answer.pipe(process.stdout))`]);
}

test('no value and no argument reaches an output, a log or a stored file, whatever fails', async () => {
  const cluster = await startCluster({ hosts: ['n1'] });
  const { manager, agents } = cluster;
  const names = Object.keys(servicesWith(''));
  await cluster.berth('deploy', '--detach', '-f', cluster.composeFile('a', stackWith(`${MARK}0ne`)), 'a');
  const reasons = await eventually(async () => {
    const events = (await cluster.berth('events', '-n', '1000')).split('\n');
    const unhealthy = (await cluster.ps('a')).filter(({ reason }) => reason?.includes('unhealthy'));
    const failureOf = (name) =>
      events.find((line) => new RegExp(`a_${name}\\.1 .* (has failed|was rejected)`).test(line)) ??
      unhealthy.find(({ service }) => service === `a_${name}`)?.reason;
    const failures = Object.fromEntries(names.map((name) => [name, failureOf(name)]));
    expect(names.filter((name) => !failures[name])).toEqual(['kept']);
    return failures;
  });
  expect(reasons.line).toContain('executable "app ***" not found in the image');
  expect(reasons.variable).toContain('executable "TOKEN=***');
  for (const name of names.filter((each) => !['kept', 'init'].includes(each))) expect(reasons[name]).toContain('***');

  const assignments = join(agents.n1.dataDir, 'agent/assignments.json');
  await untilPasses(() => expect(filesWithMark(agents.n1.dataDir)).toEqual([assignments]));
  expect(statSync(assignments).mode & 0o777).toBe(0o600);

  const outputs = { logs: await cluster.berth('logs', 'a') };
  expect(outputs.logs).toContain('exec app ***');
  const file = cluster.composeFile('a', stackWith(`${MARK}tw0`));
  for (const args of [
    ['plan', '-f', file, 'a'],
    ['deploy', '--timeout', '10s', '-f', file, 'a'],
    ['ps', 'a', '--all'],
    ['why', 'a_line'],
    ['history', 'a'],
    ['events', '-n', '1000'],
    ['events', '--audit'],
  ])
    outputs[args.join(' ')] = JSON.stringify(await cluster.run(args));
  const relay = await lab.forward(HUB, DEFAULT_PORT);
  onTestFinished(() => void relay.close());
  const credential = decodeToken(await cluster.berth('token', 'read'));
  const reader = clientOf({ ...credential, managers: [`127.0.0.1:${relay.address().port}`] });
  for (const path of [
    'services',
    'tasks?all=true',
    'overview',
    'volumes',
    ...names.map((name) => `services/a_${name}/why`),
  ])
    outputs[path] = await text(await reader.open('GET', `/v1/${path}`));
  for (const path of ['/services', '/tasks']) outputs[path] = await askSwarm(path);
  expect(outputs['/tasks']).toContain('app ***');

  await cluster.berth('rm', 'a');
  await untilPasses(() => expect(filesWithMark(agents.n1.dataDir)).toEqual([]));
  expect(agents.n1.log).toContain('pre_stop hook failed');
  expect(filesWithMark(manager.dataDir)).toEqual([]);
  const lines = Object.entries({ ...outputs, manager: manager.log, agent: agents.n1.log }).flatMap(([name, output]) =>
    (output.match(new RegExp(`.{0,120}${MARK}`, 'g')) ?? []).map((found) => `${name}: ${found}`),
  );
  expect(lines).toEqual([]);
}, 300_000);
