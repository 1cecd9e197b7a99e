import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { startCluster } from '../support/cluster.ts';
import { clockAt } from '../support/daemon.ts';
import { untilPasses } from '../support/eventually.ts';
import { lab } from '../support/lab.ts';

test('doctor passes a sound cluster, and names a wrong clock, a closed port and a narrow path, each with its cure', async () => {
  const cluster = await startCluster({ managerArgs: ['--node-timeout', '30s'] });
  const problems = async () => {
    const { code, stdout } = await cluster.run(['doctor', '--json']);
    // The machine that runs the tests may be short of disk, or have no time server.
    const { findings } = JSON.parse(stdout);
    expect(code).toBe(findings.some(({ problem }) => problem) ? 1 : 0);
    expect(findings.filter(({ name }) => name === 'paths').length).toBeGreaterThanOrEqual(3);
    return findings
      .filter(({ name, problem }) => problem && name !== 'disk' && name !== 'clock')
      .map(({ node, problem, remedy }) => `${node}: ${problem}: ${remedy}`);
  };
  await untilPasses(async () => expect(await problems()).toEqual([]));

  const [n1, n2, n3] = lab.hosts.map((host) => lab.address(host));
  const rules = `table ip fault {
    chain in {
      type filter hook prerouting priority -500;
      ip saddr ${n1} udp dport 7373 drop
      ip saddr ${n2} udp dport 7373 ip length > 1400 drop
    }
  }`;
  onTestFinished(() => lab.run('n3', ['nft', 'delete table ip fault']));
  await lab.output('n3', ['nft', rules]);
  cluster.agents.n2.env = clockAt(new Date(Date.now() + 3_600_000));
  await cluster.agents.n2.restart();
  await cluster.nodesReady();
  expect(await problems()).toEqual([
    expect.stringContaining(`n1: no packet gets through the tunnel to n3 (${n3}) and back: open 7373/udp`),
    expect.stringMatching(/^n2: its clock is .* ahead of the manager's: run chrony/),
    expect.stringContaining(
      `n2: packets of 1370 bytes don't get through the tunnel to n3 (${n3}), though small ones do`,
    ),
    expect.stringContaining(`n3: no packet gets through the tunnel to n1 (${n1})`),
  ]);

  const alone = await cluster.run(['doctor'], {
    host: 'n1',
    env: { BERTH_DATA_DIR: join(cluster.dir, 'none'), DOCKER_HOST: 'unix:///run/none.sock' },
  });
  expect(alone).toMatchObject({ code: 1, stderr: expect.stringContaining('only this machine') });
  expect(alone.stdout).toMatch(
    /ok +linux, root, tools.*\n +PROBLEM +engine: Docker can't be reached.*\n +to fix it: install/,
  );
});
