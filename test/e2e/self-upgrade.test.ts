// `berth upgrade`, on daemons that have no supervisor. test/install/ has it under systemd.
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { berthCommand } from '../../scripts/checkout.ts';
import { output } from '../../scripts/process.ts';
import { VERSION } from '../../shared/util/version.ts';
import { begin, endProbes, get } from '../agent/hooks/network/lab.ts';
import { startCluster } from '../support/cluster.ts';
import { eventually, untilPasses } from '../support/eventually.ts';
import { HUB, httpGet, lab, runningContainers } from '../support/lab.ts';
import { installProgram, NEXT, writePackage } from '../support/packages.ts';
import { containerIds, pinnedTo, web } from '../support/stacks.ts';

const SLOWLY = { timeoutMs: 240_000 };
const versionsOf = async (cluster) => (await cluster.read('/v1/nodes')).map(({ agentVersion }) => agentVersion);

test('an upgrade under load loses no request and recreates no container, stops at an agent that goes back, and waits for one that is away', async () => {
  // The loaded machine that runs the tests must not pass for a lost node.
  const cluster = await startCluster({ hosts: ['n1'], managerArgs: ['--node-timeout', '20s'] });
  const installed = await installProgram(join(cluster.dir, 'installed'));
  await cluster.join('n2', { build: installed });
  await cluster.join('n3');
  await cluster.agents.n3.kill();
  const services = {
    front: web(pinnedTo('n2'), { ports: ['8080:80'] }),
    free: web({ replicas: 2, placement: { constraints: ['node.hostname != n3'] } }),
  };
  const original = containerIds(await cluster.launch('demo', { services }));
  await eventually(() => httpGet('http://n1:8080/'));
  onTestFinished(endProbes);
  const load = await begin(HUB, 'load', [get(lab.address('n1'), 8080, { path: '/' })]);

  // The new version is refused by n2's settings once, with the exit code after which systemd gives up.
  const fault = join(cluster.dir, 'fault');
  await output(['touch', fault]);
  const prelude = `if (process.argv.includes('n2') && process.getBuiltinModule('fs').existsSync('${fault}')) process.exit(2);`;
  const stopped = await cluster.run(['upgrade', writePackage(cluster.dir, { prelude })], SLOWLY);
  expect(stopped.code, stopped.stderr).toBe(1);
  expect(stopped.stdout).toMatch(/before-upgrade\.backup.*✓ the manager at 10\.77\.0\.1:7373\n✓ n1\n$/s);
  expect(stopped.stderr).toContain(`stopped at the agent on n2: ${NEXT} exited with 2, so it went back to ${VERSION}`);
  expect(await cluster.read('/v1/cluster')).toMatchObject({ version: NEXT });
  expect(await versionsOf(cluster)).toEqual([NEXT, VERSION, VERSION]);
  expect(await output(berthCommand(['--version'], installed))).toBe(VERSION);
  expect((await cluster.run(['doctor'])).stdout).toContain(`the upgrade to ${NEXT} stopped at the agent on n2`);

  rmSync(fault);
  const { code, stdout, stderr } = await cluster.run(['upgrade', '--json'], SLOWLY);
  expect([code, stderr]).toEqual([0, `warning: n3 has ${VERSION} and is away; it is upgraded when it returns\n`]);
  const { members, backup } = JSON.parse(stdout);
  expect(members.map(({ state }) => state)).toEqual(['done', 'done', 'done', 'away']);
  expect(await output(berthCommand(['--version'], installed))).toBe(NEXT);

  cluster.agents.n3.start();
  await untilPasses(async () => {
    expect((await cluster.read('/v1/upgrade')).members.at(-1)).toMatchObject({ version: NEXT, state: 'done' });
  }, SLOWLY);
  expect(await load.finish()).toEqual({ 1: expect.any(Number) });
  expect(await runningContainers()).toEqual(original);
  expect((await cluster.ps('demo')).filter(({ up, restarts }) => !up || restarts > 0)).toEqual([]);

  // A daemon that runs from a checkout finds the new version at each start.
  expect(await cluster.agents.n1.stop()).toBe(0);
  await untilPasses(async () => expect(await cluster.node('n1')).toMatchObject({ connected: false }));
  cluster.agents.n1.start();
  await cluster.nodesReady();
  expect(await versionsOf(cluster)).toEqual([NEXT, NEXT, NEXT]);

  const restore = ['restore', backup.file, '--key-file', backup.keyFile, '--data-dir', join(cluster.dir, 'restored')];
  expect(await cluster.json(...restore)).toMatchObject({ nodes: 3, services: 2 });
}, 600_000);
