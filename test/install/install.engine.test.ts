// One story on four booted machines, since installing is slow. Vagrant's provisioning makes a cluster from `npm pack`.
// Two of its workers are then uninstalled, and make a cluster of their own from a git install.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { stringify } from 'yaml';
import { BOX_1, Lab } from '../../scripts/lab/lab.ts';
import { TEST_LAB } from '../../scripts/lab/orphans.ts';
import { untilPasses } from '../support/eventually.ts';
import { Machine } from './machine.ts';
import { copyTree, installFromGit, offlineNpm, writeStandIns } from './packages.ts';
import { vagrantIn } from './vagrant.ts';

const SLOW_MS = 900_000;
const PACKAGE = 'lib/node_modules/berth-orchestrator';

let lab: Lab;
let definitions = [];
let machines: Machine[];
let tree: string;
let gitPrefix: string;

beforeAll(async () => {
  lab = await Lab.up(`${TEST_LAB}-install`, 4);
  const standIns = writeStandIns(join(lab.dir, 'stand-ins'));
  tree = await copyTree(join(lab.dir, 'tree'));
  gitPrefix = join(lab.dir, 'from-git');
  const boot = async () => {
    const npm = await offlineNpm();
    definitions = await vagrantIn(join(lab.dir, 'vagrant')).machines();
    // The loaded machine that runs the tests must not pass for a lost node.
    const env = { ...npm, PATH: `${standIns}:/usr/local/bin:${process.env.PATH}`, BERTH_NODE_TIMEOUT: '1m' };
    const shared = [npm.npm_config_cache];
    machines = await Promise.all(
      definitions.map(({ name }, at) => Machine.boot(lab, lab.hosts[at], { name, env, shared })),
    );
  };
  const work = [boot(), installFromGit(tree, gitPrefix, standIns)];
  await Promise.allSettled(work);
  await Promise.all(work);
}, SLOW_MS);

afterAll(() => lab?.down());

/** The dashboard's page and the schema are read from the package only when somebody asks. */
async function expectAssets(manager) {
  const page = "fetch('https://127.0.0.1:7373/').then((answer) => answer.text()).then(console.log)";
  expect(await manager.sh('NODE_TLS_REJECT_UNAUTHORIZED=0 node -e "$1"', { args: [page] })).toContain('dashboard.js');
  expect(await manager.sh('berth schema')).toContain('x-berth');
}

async function placeOf(manager, service) {
  const counts = {};
  for (const { node, up } of await manager.json(`ps ${service}`))
    counts[up ? node : 'none'] = (counts[up ? node : 'none'] ?? 0) + 1;
  return counts;
}

/** Wherever somebody without root, or a log's reader, could look. */
async function expectNoToken(machine) {
  const seen = await machine.sh(`
    journalctl --all --output=verbose
    cat /etc/systemd/system/*.service /run/*.ready
    systemctl show 'berth*'
    cat /proc/[0-9]*/cmdline 2>/dev/null || true
    ls /run`);
  expect(seen).toContain('joined the cluster');
  expect(seen).not.toMatch(/berth1_\w|^berth.*\.join$/m);
}

describe("the Vagrantfile's provisioning", () => {
  async function provision(machine, { address, hasCheckout, upload, script, args }) {
    await machine.sh(`ip address replace ${address}/24 dev eth0`);
    if (hasCheckout)
      await machine.sh('cp -r "$1" /vagrant; rm -rf /vagrant/.git; systemctl start ssh', { args: [tree] });
    await machine.write(upload.destination, readFileSync(upload.source, 'utf8'));
    return machine.sh('"$@" 2>&1', { args: ['bash', join(tree, script), ...args] });
  }

  test('joins machines that come up side by side, with their labels and private addresses', {
    timeout: SLOW_MS,
  }, async () => {
    const printed = await Promise.all(machines.map((machine, at) => provision(machine, definitions[at])));
    expect(printed.join()).not.toContain('berth1_');
    expect(await machines[0].json('node ls')).toMatchObject(
      definitions.map(({ name, address, args }) => ({
        name,
        address,
        role: args[0],
        connected: true,
        labels: Object.fromEntries(args.slice(3).map((label) => label.split('='))),
      })),
    );
    for (const machine of machines.slice(0, 2)) await expectNoToken(machine);
    await expectAssets(machines[0]);
  });

  test('ends in a cluster on which the example keeps to its constraints and its cap through a drain', async () => {
    const [manager] = machines;
    await manager.sh(`PLACEMENT_IMAGE=${BOX_1} berth deploy -f /vagrant/examples/placement/compose.yaml`);
    const web = await placeOf(manager, 'placement_web');
    expect(Object.keys(web).sort()).toEqual(['worker1', 'worker2', 'worker3']);
    expect(await placeOf(manager, 'placement_cache')).toEqual({ worker1: 1, worker3: 1 });
    expect(await manager.sh('busybox wget -qO- http://192.168.56.10:8080')).toMatch(/^Served on worker\d\.$/);

    await manager.sh('berth node drain worker1; berth scale --detach placement_web=5');
    expect(await placeOf(manager, 'placement_web')).toEqual({ worker2: 2, worker3: 2, none: 1 });
    expect(await placeOf(manager, 'placement_cache')).toEqual({ worker3: 2 });
    expect(await manager.sh('berth why placement_web')).toContain('max replicas per node limit exceeded on 2 nodes');
    await manager.sh('berth node activate worker1');
    await untilPasses(async () => expect(await placeOf(manager, 'placement_web')).toHaveProperty('worker1', 1));
  });

  test('a node that is removed stays out, though its unit restarts it', async () => {
    const [manager, worker] = machines;
    await manager.sh('berth node rm --force worker1');
    await untilPasses(async () => expect(await worker.sh('systemctl is-active berth-agent || true')).toBe('failed'));
    expect(await worker.sh('journalctl -u berth-agent')).toContain('this node has not joined a cluster');
    await worker.sh('berth uninstall --yes');
    expect((await worker.traces()).filter((line) => /^\/etc.*berth|var\/lib\/berth(\/|$)|^berth/.test(line))).toEqual(
      [],
    );
  });
});

test('both packages hold all that the build makes for them, and nothing of the tests', async () => {
  const filesOf = (listing) => listing.filter((file) => !file.startsWith('node_modules')).sort();
  const built = await machines[0].sh('cd /opt/berth/source; find dist -type f ! -path "dist/scripts/*" ! -name ".*"');
  const packed = filesOf((await machines[0].sh(`cd /usr/local/${PACKAGE}; find * -type f`)).split('\n'));
  expect(packed.filter((file) => file.startsWith('dist/'))).toEqual(filesOf(built.split('\n')));
  expect(packed).toEqual(expect.arrayContaining(['dist/cli/compose.schema.json', 'dist/dashboard/index.html']));
  expect(packed.filter((file) => /^(test|scripts)\//.test(file))).toEqual([]);
  expect(packed.filter((file) => !existsSync(join(gitPrefix, PACKAGE, file)))).toEqual([]);
  expect(readdirSync(join(gitPrefix, PACKAGE, 'node_modules'))).not.toContain('typescript');
});

describe('berth install, from a git URL', () => {
  const ODD = '/srv/odd %n $HOME ${HOME} "q" \'s\' \\ ;\nExecStart=false é';
  const CONFIG = `${ODD}/agent.yaml`;
  const traces = new Map();
  let first: Machine;
  let second: Machine;

  const running = (machine) =>
    machine.sh('docker ps --quiet --no-trunc | sort | xargs -r docker inspect -f "{{.Id}} {{.State.StartedAt}}"');
  const commandLine = async () =>
    (await first.sh('cat /proc/$(systemctl show --value -p MainPID berth)/cmdline')).split('\0').slice(0, -1);

  beforeAll(async () => {
    [first, second] = [machines[1], machines[2]];
    expect(await second.sh('berth uninstall --yes')).toContain('run "berth node rm worker2" there');
    await Promise.all([machines[0], machines[3]].map((machine) => machine.sh("systemctl stop 'berth*'")));
    for (const machine of [first, second]) {
      machine.env = { ...machine.env, PATH: `${gitPrefix}/bin:${machine.env.PATH}`, BERTH_NODE_TIMEOUT: '' };
      await machine.write(CONFIG, stringify({ cni: { config_dirs: ['/srv/net.d'], bin_dirs: ['/usr/lib/cni'] } }));
    }
    const ipam = { type: 'host-local', subnet: '10.88.1.0/24', dataDir: join(lab.dir, 'leases') };
    await first.write('/srv/net.d/lan.conf', JSON.stringify({ cniVersion: '1.0.0', name: 'lan', type: 'ptp', ipam }));
    const build = `FROM ${BOX_1}\nRUN touch /built\n`;
    await first.write('/srv/shop/Dockerfile', build);
    await first.write('/srv/shop/password', 'swordfish');
    const on = (node) => ({ placement: { constraints: [`node.name == ${node}`] } });
    const idle = (script) => ['sh', '-c', `trap "exit 0" TERM; ${script}; sleep 86400 & wait`];
    const services = {
      web: { image: BOX_1, command: idle('httpd -h /www'), ports: ['8081:80'], deploy: { mode: 'global' } },
      db: {
        build: '.',
        command: idle('echo kept >/data/row'),
        volumes: ['data:/data'],
        secrets: ['password'],
        deploy: on('worker2'),
      },
      lan: { image: BOX_1, command: idle('true'), network_mode: 'cni/lan', deploy: on('worker1') },
    };
    await first.write(
      '/srv/shop/compose.yaml',
      stringify({ services, volumes: { data: {} }, secrets: { password: { file: 'password' } } }),
    );
    // What isn't Berth's, though some of it looks so.
    await first.sh(`
      docker network create own
      docker run --detach --name own --network own --label berth.task=own ${BOX_1} sleep 86400
      iptables -A INPUT -s 10.99.0.1 -j DROP
      mkdir -p /srv/data/backups; echo old >/srv/data/backups/one
      cd /srv/shop; docker build --quiet --tag shop-db .`);
    for (const machine of [first, second]) traces.set(machine, await machine.traces());
  });

  test('a daemon that fails to start says why, and leaves nothing', async () => {
    const { code, stderr } = await first.try('HTTPS_PROXY=127.0.0.1:9 berth install manager --listen 10.9.9.9:7373');
    expect([code, stderr]).toEqual([
      1,
      expect.stringMatching(/ended:\n {2}can't listen on 10\.9\.9\.9:7373.*\nThe unit was removed again/),
    ]);
    expect(await first.traces()).toEqual(traces.get(first));
  });

  test('a terminal gets one line that joins a second machine, and no log gets its token', async () => {
    const install =
      'berth install up --data-dir /srv/data --node-timeout 1m --config agent.yaml --advertise 10.77.0.12';
    const screen = await first.sh(`cd "$1"; script --quiet --return --command '${install}' /dev/null`, { args: [ODD] });
    expect(screen).toContain('Berth is up: the manager is at 10.77.0.12:7373, and this machine is the node worker1.');
    first.env.BERTH_DATA_DIR = '/srv/data';
    // This machine has Berth already. join.engine.test.ts pastes the whole line.
    const [token] = /berth1_\S+/.exec(screen.split('\n').at(-1));
    expect(await second.sh(`echo ${token} | berth install agent --join -`)).toContain(
      'This machine is the node worker2, and is connected',
    );
    for (const machine of [first, second]) {
      await expectNoToken(machine);
      expect(await machine.sh('systemd-analyze verify /etc/systemd/system/berth*.service 2>&1')).toBe('');
    }
    await expectAssets(first);
    expect(await second.sh('systemctl is-enabled berth-agent')).toBe('enabled');
    expect(await commandLine()).toEqual(
      expect.arrayContaining([join(gitPrefix, PACKAGE, 'dist/cli/main.js'), `--config=${CONFIG}`]),
    );
  });

  test('a stack runs on through a stop, a failed change of flags and an upgrade', async () => {
    await first.sh('berth deploy --no-build -f /srv/shop/compose.yaml');
    expect(await second.sh('busybox wget -qO- http://127.0.0.1:8081')).toBe('1');
    const [containers, flags] = [await running(first), await commandLine()];
    expect(await first.sh('docker ps --format "{{.Names}}"')).toContain('berth-net.');

    const lastReload = () => first.sh('systemctl show --value --property=UnitsLoadTimestampMonotonic');
    const installed = await lastReload();
    await first.sh('systemctl stop berth');
    expect(await running(first)).toBe(containers);
    const { code, stderr } = await first.try('berth install up --listen 10.9.9.9:7373');
    expect([code, stderr]).toEqual([
      1,
      expect.stringMatching(/these are dropped: --node-timeout.*can't listen.*earlier unit was put back/s),
    ]);
    const reloaded = await lastReload();
    expect(await first.sh('env -u BERTH_DATA_DIR berth install up')).toContain('Restarted berth.service');
    expect(reloaded).not.toBe(installed);
    expect(await lastReload()).toBe(reloaded);
    expect([await running(first), await commandLine()]).toEqual([containers, flags]);
  });

  test("a manager's proxy outlasts an upgrade and a failed change, and only root can read its password", async () => {
    const proxy = 'http://ann:hush$x%23;@127.0.0.1:9';
    await first.sh('berth install up', { env: { https_proxy: proxy } });
    await first.sh('NO_PROXY=10.77.0.0/24 berth install up');
    expect((await first.try('HTTPS_PROXY= berth install up --listen 10.9.9.9:7373')).code).toBe(1);
    const environment = await first.sh('cat /proc/$(systemctl show --value -p MainPID berth)/environ');
    expect(environment.split('\0')).toEqual(expect.arrayContaining([`HTTPS_PROXY=${proxy}`, 'NO_PROXY=10.77.0.0/24']));
    const open = 'journalctl --all; systemctl show berth; find /etc/systemd -type f -perm -o=r -exec cat {} +';
    expect(await first.sh(open)).not.toContain('hush');
  });

  test('what would clash with the installed unit is refused, and changes nothing', async () => {
    const before = await second.sh('cat /etc/systemd/system/berth*; systemctl show -p InvocationID berth-agent');
    expect(await second.try('berth install up')).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('already runs "berth agent"'),
    });
    expect(await second.try('berth install agent --name other')).toMatchObject({
      code: 2,
      stderr: expect.stringContaining("can't be renamed"),
    });
    expect(await second.try('berth uninstall')).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('Add --force'),
    });
    expect(await second.sh('cat /etc/systemd/system/berth*; systemctl show -p InvocationID berth-agent')).toBe(before);
  });

  test('uninstalling leaves each host as it was, but for the volume and the cluster that is set aside', async () => {
    const ask = (answer) =>
      first.try("script --quiet --return --command 'berth uninstall' /dev/null", { input: `${answer}\n` });
    expect(await ask('no')).toMatchObject({
      code: 2,
      stdout: expect.stringMatching(/all its stacks and secrets.*nothing was changed/s),
    });
    expect((await second.traces()).join('\n')).toMatch(/berth-secrets\..*image berth\.invalid\/shipped/s);

    const results = await Promise.all([ask('yes'), second.try('berth uninstall --yes')]);
    expect(results).toMatchObject([{ code: 0 }, { code: 0 }]);
    expect(results.flatMap(({ stdout, stderr }) => (stdout + stderr).match(/warning.*/g) ?? [])).toEqual([]);
    expect((await first.traces()).filter((line) => !line.includes('/uninstalled-'))).toEqual(traces.get(first));
    expect(await second.traces()).toEqual([...traces.get(second), 'volume shop_data'].sort());
    expect(await second.sh('cat "$(docker volume inspect -f {{.Mountpoint}} shop_data)/row"')).toBe('kept');

    const [, printed] = /To bring it back:(.*)To remove the program/s.exec(results[0].stdout.replaceAll('\r', ''));
    const waysBack = printed.replaceAll('\n  sudo ', '\nenv ');
    await first.sh(waysBack);
    expect(await first.sh('berth ls')).toContain('shop_lan');
  });
});
