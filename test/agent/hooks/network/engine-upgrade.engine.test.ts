import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { DOCKER_NETWORK } from '../../../../agent/hooks/network/layout.ts';
import { started } from '../../../../scripts/daemon.ts';
import { answers } from '../../../../scripts/engine.ts';
import { engineNamed, enginePrograms } from '../../../../scripts/lab/engines.ts';
import { startCluster } from '../../../support/cluster.ts';
import { untilPasses } from '../../../support/eventually.ts';
import { httpGet, lab } from '../../../support/lab.ts';
import { containerIds, pinnedTo } from '../../../support/stacks.ts';
import { exec, sh } from './lab.ts';
import { server } from './stacks.ts';

const HOST = 'n2';
/** A data folder other than the host's usual one, which the newer Docker has written to. */
const dataRoot = lab.path(HOST, 'upgraded');

/** Replaces the host's engine, as a package upgrade does. */
async function runEngine(name) {
  const programs = await enginePrograms(engineNamed(name));
  const { features: _, ...usual } = JSON.parse(readFileSync(lab.path(HOST, 'dockerd.json'), 'utf8'));
  const config = lab.path(HOST, 'upgraded.json');
  writeFileSync(config, JSON.stringify({ ...usual, 'data-root': dataRoot, ...engineNamed(name).settings }));
  await lab.stopEngine(HOST);
  const env = { PATH: `${programs}:${lab.searchPath}` };
  const dockerd = lab.daemon(HOST, 'dockerd', ['dockerd', '--config-file', config], env);
  await started(dockerd, lab.path(HOST, 'dockerd.log'), () => answers(lab.engine(HOST)));
}

/** So that an older Docker doesn't find the rules of a newer one. */
async function stopAndFlush() {
  await lab.stopEngine(HOST);
  await sh(HOST, 'nft flush ruleset');
}

test('after an upgrade of Docker from 20.10 to 28, tasks are reached from other nodes with no container recreated', async () => {
  onTestFinished(async () => {
    await stopAndFlush();
    await lab.startEngine(HOST);
    rmSync(dataRoot, { recursive: true });
  });
  await stopAndFlush();
  await runEngine('20.10');
  const cluster = await startCluster({ hosts: ['n1', HOST], managerArgs: ['--node-timeout', '120s'] });
  const file = {
    services: {
      client: server('client', { deploy: pinnedTo('n1') }),
      web: server('web', { ports: ['8080:80'], deploy: pinnedTo(HOST) }),
    },
  };
  const tasks = await cluster.launch('demo', file);
  const client = tasks.find(({ node }) => node === 'n1');
  const expectReached = () =>
    untilPasses(async () => {
      expect(await exec(client, 'timeout 2 wget -qO- web/cgi-bin/who')).toBe(`web ${client.address}`);
      for (const host of ['n1', HOST]) expect(await httpGet(`http://${lab.address(host)}:8080/`)).toBe('1');
    });
  await expectReached();

  await runEngine('28');
  await expectReached();
  expect(await sh(HOST, 'iptables -t raw -S')).toMatch(/! -i berth0 -j DROP/);
  expect(containerIds(await cluster.ps('demo'))).toEqual(containerIds(tasks));

  // Once the node has been without tasks, the network is made as this Docker needs it.
  await cluster.berth('rm', 'demo');
  await cluster.launch('demo', file);
  expect(await lab.docker(HOST, 'network', 'inspect', DOCKER_NETWORK)).toContain('nat-unprotected');
  await untilPasses(async () => expect(await httpGet(`http://${lab.address('n1')}:8080/`)).toBe('1'));
}, 240_000);
