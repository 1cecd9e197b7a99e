// The rarer paths of `berth upgrade`. test/e2e/self-upgrade.test.ts has the usual one.
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { etcdCommand } from '../../scripts/etcd.ts';
import { terminate } from '../../scripts/process.ts';
import { VERSION } from '../../shared/util/version.ts';
import { startCluster } from '../support/cluster.ts';
import { eventually, untilPasses } from '../support/eventually.ts';
import { HUB, lab, runningContainers } from '../support/lab.ts';
import { installProgram, NEXT, writePackage } from '../support/packages.ts';
import { buildRelease } from '../support/releases.ts';
import { containerIds, webStack } from '../support/stacks.ts';

const SLOW_MS = 400_000;
const SLOWLY = { timeoutMs: SLOW_MS };
const STORE = ['--store', 'etcd://10.77.0.1'];
const inDaemon = (word, code) => `if (process.argv.includes('${word}')) { ${code} }`;

test(
  'a daemon goes on loading its code after its installed package has gone',
  async () => {
    const cluster = await startCluster({ hosts: [] });
    const installed = await installProgram(join(cluster.dir, 'installed'));
    cluster.manager.build = installed;
    await cluster.manager.restart();
    await cluster.join('n1', { build: installed });
    rmSync(installed, { recursive: true });

    expect(await cluster.read('/v1/openapi.json')).toHaveProperty('paths');
    expect(await cluster.text('/metrics')).toContain('berth_');
    expect(await cluster.text('/')).toContain('dashboard.js');
    await cluster.deploy('demo', webStack());
    expect(await cluster.json('stats')).toHaveLength(1);
    expect(await cluster.berth('token', 'agent', '--command')).toContain('/v1/join.sh');
  },
  SLOW_MS,
);

test(
  'a manager that crashes goes back; an agent that hangs goes back after its grace has ended, and keeps its tasks; 0.6.0 is named',
  async () => {
    const cluster = await startCluster({ hosts: ['n1', 'n2'] });
    const original = containerIds(await cluster.deploy('demo', webStack({ replicas: 2 })));
    await cluster.join('n3', { build: buildRelease('0.6.0') });

    const crashing = writePackage(cluster.dir, { prelude: inDaemon('manager', 'throw new Error("planted");') });
    const crashed = await cluster.run(['upgrade', crashing], SLOWLY);
    expect([crashed.code, crashed.stderr]).toEqual([
      1,
      expect.stringContaining(
        `the manager at 10.77.0.1:7373: ${NEXT} crashed (planted), so it went back to ${VERSION}`,
      ),
    ]);
    expect(crashed.stderr).toContain(`To try again: berth upgrade ${crashing}`);

    const hanging = writePackage(cluster.dir, {
      prelude: inDaemon('n1', 'for (;;) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);'),
    });
    const hung = await cluster.run(['upgrade', hanging, '--start-timeout', '65s'], SLOWLY);
    expect([hung.code, hung.stderr]).toEqual([
      1,
      expect.stringMatching(/on n1: \S+ did not come up within 1\.1m, so it went back/),
    ]);
    expect(hung.stderr).toMatch(/^warning: n3 has 0\.6\.0, which works on but is too old to upgrade itself: paste/m);
    expect((await cluster.read('/v1/nodes')).map(({ agentVersion }) => agentVersion)).toEqual([
      VERSION,
      VERSION,
      '0.6.0',
    ]);
    expect(await runningContainers()).toEqual(original);
    expect(await cluster.berth('events', '--json')).not.toContain('node.down');
  },
  SLOW_MS,
);

test(
  'on etcd the standby goes first, the leader next, and the new leader upgrades the agents',
  async () => {
    const member = { name: 'only', host: '10.77.0.1', clientPort: 2379, peerPort: 2380 };
    const etcd = lab.spawn(HUB, etcdCommand(member, [member], join(lab.dir, 'etcd-upgrade')), { stdio: 'ignore' });
    onTestFinished(() => terminate(etcd, 'SIGKILL'));
    await eventually(() => lab.output(HUB, ['busybox', 'wget', '-qO-', 'http://10.77.0.1:2379/health']));
    const cluster = await startCluster({ managerArgs: STORE, hosts: ['n1'] });
    const args = ['up', ...STORE, '--name', 'n2', '--join', await cluster.berth('token', 'manager')];
    cluster.daemon({ host: 'n2', name: 'standby', args });
    await cluster.nodesReady(['n1', 'n2']);
    const original = containerIds(await cluster.deploy('demo', webStack({ replicas: 2 })));

    const { stdout, stderr } = await cluster.run(['upgrade', writePackage(cluster.dir)], SLOWLY);
    expect(stdout.trim().split('\n').slice(1), stderr).toEqual([
      `Upgrading to ${NEXT}`,
      '✓ the manager at 10.77.0.12:7373',
      '✓ the manager at 10.77.0.1:7373',
      '✓ n1',
      '✓ n2',
      `Every manager and agent runs ${NEXT}.`,
    ]);
    await untilPasses(async () =>
      expect(await cluster.json('manager', 'ls')).toMatchObject([
        { role: 'leader', version: NEXT },
        { role: 'standby', version: NEXT },
      ]),
    );
    expect(await runningContainers()).toEqual(original);
  },
  SLOW_MS,
);
