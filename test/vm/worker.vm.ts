// The VM is a worker, beside the lab's n1. The manager is on the hub.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { referenceOf } from '../../scripts/lab/images/push.ts';
import { terminate } from '../../scripts/process.ts';
import { VM_ADDRESS } from '../../scripts/vm/disk.ts';
import { Vm } from '../../scripts/vm/vm.ts';
import { ask, lookUp } from '../agent/hooks/network/lab.ts';
import { Cluster } from '../support/cluster.ts';
import { BOX_1, HUB, idle, lab, SERVE } from '../support/lab.ts';
import { POSTGRES, postgres, withImages } from '../support/programs.ts';
import { pinnedTo } from '../support/stacks.ts';
import { installPackage, pack } from './packages.ts';
import { expectEncrypted, expectTraffic, PAIR } from './pair.ts';
import { Client, leftovers, NODE_TIMEOUT, patiently, printJournalOnFailure, turnUfwOn } from './support.ts';

const cluster = new Cluster();
let vm: Vm;
let client: Client;

const onVm = (script, keys = {}) => ({ image: BOX_1, command: idle(script), deploy: pinnedTo('vm'), ...keys });

beforeAll(async () => {
  vm = await Vm.create(lab, 'prepared');
  const [file] = await Promise.all([pack(), vm.boot(), cluster.start({ managerArgs: NODE_TIMEOUT })]);
  await installPackage(vm, file);
  await vm.sh('berth install agent --join - --timeout 10m', cluster.joinToken);
  client = new Client({ BERTH_DATA_DIR: cluster.manager.dataDir });
  await client.deploy('pair', PAIR);
});
printJournalOnFailure(() => vm);
afterAll(async () => {
  await vm?.remove();
  await cluster.close();
});

test("WireGuard: the kernel's and wireguard-go encrypt the traffic between them", async () => {
  expect(await vm.sh('ip -details link show berth-wg')).toMatch(/^ +wireguard /m);
  await expectEncrypted(client);
  await patiently(async () => expect(await client.problems()).toEqual([]));
});

test('systemd-resolved: tasks resolve what the host does, and a service can publish port 53', async () => {
  await withImages('dnsmasq');
  const dnsmasq = (record) => ['dnsmasq', '--no-daemon', '--no-resolv', `--host-record=${record}`];
  const image = referenceOf('dnsmasq');
  const upstream = await lab.docker('n1', 'run', '-d', '--network=host', image, ...dnsmasq('printer.lan,10.77.0.99'));
  onTestFinished(() => lab.docker('n1', 'rm', '-f', upstream));
  await vm.sh(`resolvectl dns eth0 ${lab.address('n1')}`);
  expect(await vm.sh('cat /etc/resolv.conf')).toContain('nameserver 127.0.0.53');
  const expectResolved = () =>
    patiently(async () => {
      expect(await vm.sh('resolvectl flush-caches; getent ahostsv4 printer.lan')).toContain('10.77.0.99');
      expect(await client.exec('pair_onvm', 'nslookup -type=a printer.lan')).toContain('10.77.0.99');
    });
  await expectResolved();

  const dns = { image, command: dnsmasq('nas.lan,10.77.0.98'), ports: ['53:53/udp'], deploy: pinnedTo('vm') };
  await client.deploy('dns', { services: { dns } });
  await patiently(async () => expect(String(await ask(HUB, lookUp(VM_ADDRESS, 'nas.lan')))).toBe('10.77.0.98'));
  await expectResolved();
  await client.berth('rm', 'dns');
});

test('cgroup v2: memory, CPU and processes are limited, and stats shows their use', async () => {
  expect(await vm.sh('stat --file-system --format=%T /sys/fs/cgroup')).toBe('cgroup2fs');
  const limited = (limits, more = {}) => ({ deploy: { ...pinnedTo('vm'), resources: { limits }, ...more } });
  const fill = 'head -c 20m /dev/zero >/dev/shm/held; dd if=/dev/zero of=/written bs=1M count=4 conv=fsync';
  await client.deploy('limits', {
    services: { busy: onVm(`${fill}; yes >/dev/null & true`, limited({ memory: '64M', cpus: '0.1', pids: 30 })) },
  });
  await patiently(async () => {
    const [stats] = await client.json('stats', 'limits');
    expect(stats).toMatchObject({ memoryLimitBytes: 64 * 2 ** 20, processes: 3 });
    expect(stats.memoryBytes).toBeGreaterThan(20 * 2 ** 20);
    expect(stats.diskWrittenBytes).toBeGreaterThanOrEqual(4 * 2 ** 20);
    expect(stats.cpus).toBeCloseTo(0.1, 1);
  });
  const forks = await client.run(
    'exec',
    '--no-interactive',
    'limits_busy',
    'sh',
    '-c',
    'for n in $(seq 40); do sleep 600 >/dev/null 2>&1 & done',
  );
  expect(forks.stderr).toContain("can't fork");

  const once = { restart_policy: { condition: 'none' } };
  const greedy = { image: BOX_1, command: ['tail', '/dev/zero'], ...limited({ memory: '16M' }, once) };
  await client.deploy('limits', { services: { greedy } }, '--detach');
  await patiently(async () => expect(await client.berth('ps', '--all', 'limits_greedy')).toContain('out of memory'));
  await client.berth('rm', 'limits');
});

test('cgroup v2: a snapshot pauses its service, so two files are saved as of one instant', async () => {
  const count = 'n=0; while usleep 20000; do n=$$((n+1)); echo $$n >>/first/log; echo $$n >>/second/log; done';
  const counter = onVm(`[ -e /first/log ] || { ${count} & }`, { volumes: ['first:/first', 'second:/second'] });
  await client.deploy('books', { services: { counter }, volumes: { first: {}, second: {} } });
  const passwordFile = join(cluster.dir, 'password');
  writeFileSync(passwordFile, 'correct horse');
  await client.berth('snapshot', 'setup', join(cluster.dir, 'repository'), '--password-file', passwordFile);
  const [{ containerId }] = await client.json('ps', 'books');
  const events = `/sys/fs/cgroup/system.slice/docker-${containerId}.scope/cgroup.events`;
  const sawPause = vm.try(`timeout 600 sh -c 'until grep -q "frozen 1" ${events}; do sleep 0.2; done'`);

  await patiently(() => client.berth('snapshot', 'create', 'books'));
  expect(await sawPause).toMatchObject({ code: 0 });
  expect(await vm.sh(`cat ${events}`)).toContain('frozen 0');
  await client.berth('snapshot', 'restore', 'books');
  const [first, second] = (await client.exec('books_counter', 'tail -qn 1 /first/log /second/log')).split('\n');
  expect(Number(second)).toBeGreaterThan(0);
  expect([0, 1]).toContain(first - second);
  await client.berth('snapshot', 'disable');
  await client.berth('rm', 'books');
});

test("ufw: after doctor's advice, tasks reach each other, and published ports answer", async () => {
  expect(await turnUfwOn(vm)).toEqual(['sudo ufw allow 7373/udp']);
  await expectTraffic(client);
  await vm.sh('ufw reload');
  await expectTraffic(client);
  await patiently(async () => expect(await client.problems()).toEqual([]));
});

test('a reboot: the node comes back by itself, with its tasks, their secrets and the network', async () => {
  const secrets = { password: { environment: 'PASSWORD' } };
  const vault = { services: { app: onVm('true', { secrets: ['password'] }) }, secrets };
  await new Client({ ...client.env, PASSWORD: 'swordfish' }).deploy('vault', vault);
  await vm.reboot();
  await expectTraffic(client);
  await patiently(async () => expect(await client.exec('vault_app', 'cat /run/secrets/password')).toBe('swordfish'));
  expect(await vm.sh('systemctl --failed --no-legend')).toBe('');
  await client.berth('rm', 'vault');
});

test('a power cut in mid-write, just after a database has moved here, loses no committed row', async () => {
  await withImages('postgres');
  const PSQL = 'PGPASSWORD=example psql -h db -U postgres -qAt -v ON_ERROR_STOP=1';
  const query = (statement) => patiently(() => client.exec('shop_client', `${PSQL} -c '${statement}'`));
  const shop = (db) => ({
    services: {
      db: postgres({ volumes: ['data:/var/lib/postgresql/data'], 'x-berth': { together: false }, ...db }),
      client: { image: POSTGRES, command: SERVE, deploy: pinnedTo('n1'), 'x-berth': { together: false } },
    },
    volumes: { data: {} },
  });
  await client.berth('node', 'pause', 'vm');
  await client.deploy('shop', shop({}));
  await client.berth('node', 'activate', 'vm');
  await query('CREATE TABLE numbers (n integer PRIMARY KEY); INSERT INTO numbers SELECT generate_series(1, 10000)');
  await client.berth('volume', 'move', 'shop_data', 'vm');
  await query('SELECT 1');

  // psql prints a number only after its commit.
  const inserts = `seq 10001 1000000 | sed 's/.*/INSERT INTO numbers VALUES (&) RETURNING n;/' | ${PSQL}`;
  const [{ containerId }] = await client.json('ps', 'shop_client');
  const writer = lab.spawn('n1', ['docker', 'exec', containerId, 'sh', '-c', inserts]);
  let printed = '';
  writer.stdout.on('data', (text) => (printed += text));
  await patiently(() => expect(printed).toContain('10300\n'));
  await vm.cutPower();
  await vm.boot();
  await terminate(writer, 'SIGKILL');

  const acknowledged = printed.match(/^\d+$/gm).at(-1);
  expect(await query(`SELECT count(*) FROM numbers WHERE n <= ${acknowledged}`)).toBe(acknowledged);
  console.log(`All ${acknowledged} committed rows are there.`);
  expect(await client.json('ps', 'shop_db')).toMatchObject([{ node: 'vm' }]);
  expect(await client.exec('shop_db', 'nslookup -type=a client')).toContain('10.212.');
  await expectTraffic(client);
});

test('uninstall leaves nothing of Berth but the volumes', async () => {
  const volumes = await vm.sh('docker volume create own >/dev/null; docker volume ls --quiet');
  expect(await leftovers(vm)).not.toEqual([]);
  await vm.sh('berth uninstall --yes');
  expect(await leftovers(vm)).toEqual([]);
  expect(await vm.sh('docker volume ls --quiet')).toBe(volumes);
});
