import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { ROOT } from '../../scripts/checkout.ts';
import { sharedCluster } from '../support/cluster.ts';
import { eventually, untilPasses } from '../support/eventually.ts';
import { BOX_1, BOX_2, HUB, httpGet, idle, lab, SERVE } from '../support/lab.ts';
import { pinnedTo, spread } from '../support/stacks.ts';

const cluster = sharedCluster({ managerArgs: ['--node-timeout', '6s'] });

const server = (node, keys = {}) => ({ image: BOX_1, command: SERVE, deploy: pinnedTo(node), ...keys });
const taskOf = (tasks, name) => tasks.find(({ service }) => service.endsWith(`_${name}`));
const inside = ({ node, containerId }, script) => lab.run(node, ['docker', 'exec', containerId, 'sh', '-c', script]);
const pageFrom = async (task, host) => (await inside(task, `timeout 1 wget -qO- http://${host}/`)).stdout.trim();
const reaches = (task, host) => untilPasses(async () => expect(await pageFrom(task, host)).toBe('1'));

async function addressesOf(task, name) {
  const { stdout } = await inside(task, `nslookup -type=a ${name}.`);
  return [...stdout.matchAll(/^Address: (10\.\S+)$/gm)].map(([, address]) => address).sort();
}

test('the example counts its visits from every node, with its page and its database on different ones', async () => {
  // The lab has no Redis, so a script answers the one command that the page sends.
  const counter = 'read -r command; echo >>/data/visits; echo ":$$(wc -l </data/visits)"; read -r quit';
  const db = { command: idle(`(nc -ll -p 6379 -e sh -c '${counter}' &)`), deploy: pinnedTo('n2') };
  const override = cluster.composeFile('counter', { services: { web: { deploy: pinnedTo('n1') }, db } });
  const { code, stdout, stderr } = await cluster.run(
    ['deploy', '-f', join(ROOT, 'examples/counter/compose.yaml'), '-f', override],
    { env: { COUNTER_WEB_IMAGE: BOX_1, COUNTER_DB_IMAGE: BOX_1 } },
  );
  expect([code, stderr]).toEqual([0, '']);
  expect(stdout).toContain(`http://${lab.address('n1')}:8080  -> 80/tcp, on every node`);
  for (const [index, host] of lab.hosts.entries())
    expect(await httpGet(`http://${lab.address(host)}:8080/`)).toMatch(`Visit ${index + 1}, served by`);

  const rival = await cluster.tryDeploy('rival', { services: { web: server('n3', { ports: ['8080:80'] }) } });
  expect(rival.stderr).toContain("rival_web can't publish port 8080/tcp: counter_web has it");
});

test('tasks reach by name what shares a network with them, in any stack, and nothing else', async () => {
  await cluster.berth('network', 'create', 'proxy');
  const proxy = { external: true };
  const [shop, edge] = await Promise.all([
    cluster.launch('shop', {
      services: {
        web: server('n1', { networks: ['back', 'proxy'] }),
        db: server('n2', { networks: { back: { aliases: ['store'] } }, container_name: 'postgres' }),
      },
      networks: { back: {}, proxy },
    }),
    cluster.launch('edge', { services: { gate: server('n3', { networks: ['proxy'] }) }, networks: { proxy } }),
  ]);
  const backup = await cluster.launch('backup', {
    services: { dump: server('n3', { networks: ['back'] }) },
    networks: { back: { external: true, name: 'shop_back' } },
  });
  const [web, db, gate] = [taskOf(shop, 'web'), taskOf(shop, 'db'), edge[0]];
  await Promise.all([
    ...['db', 'shop_db', 'store', 'postgres', 'tasks.db', db.address].map((name) => reaches(web, name)),
    reaches(gate, 'shop_web'),
    reaches(backup[0], 'shop_db'),
  ]);
  const [virtual] = await addressesOf(web, 'db');
  expect(await Promise.all([db.address, virtual].map((address) => pageFrom(gate, address)))).toEqual(['', '']);
  expect(await addressesOf(gate, 'shop_db')).toEqual([]);

  expect(await cluster.berth('network', 'ls')).toMatch(/^proxy +no .*edge_gate,shop_web$/m);
  expect((await cluster.run(['network', 'rm', 'proxy'])).stderr).toContain('is in use by edge_gate, shop_web');
});

test('tasks on a macvlan network have their own addresses on the LAN, and an internal one has no published port', async () => {
  const config = [{ subnet: '10.78.0.0/24', gateway: '10.78.0.1', ip_range: '10.78.0.192/27' }];
  const tasks = await cluster.launch('lan', {
    services: {
      a: server('n1', { networks: ['lan'] }),
      b: server('n2', { networks: ['lan'] }),
      db: server('n3', { networks: ['back'], ports: ['8091:80', { target: 80, published: 8092, mode: 'host' }] }),
    },
    networks: {
      lan: { driver: 'macvlan', driver_opts: { parent: 'eth0' }, ipam: { config } },
      back: { internal: true },
    },
  });
  const [a, b, db] = ['a', 'b', 'db'].map((name) => taskOf(tasks, name));
  expect([...a.lanAddresses, ...b.lanAddresses].sort()).toEqual(['10.78.0.192', '10.78.0.193']);
  expect((await inside(b, 'ip -4 -o address')).stdout).toContain(`${b.lanAddresses[0]}/24`);
  await reaches(a, b.lanAddresses[0]);
  expect(await cluster.berth('ps', 'lan')).toContain('10.78.0.193');
  expect(db.ports).toEqual([]);
  for (const port of [8091, 8092]) await expect(httpGet(`http://${lab.address('n3')}:${port}/`)).rejects.toThrow();
  await cluster.berth('rm', 'lan');
});

/** Asks every node's port 8080 without a pause, and gives a function that ends that and counts the answers. */
function steadyLoad() {
  const stop = join(cluster.dir, 'stop-load');
  const script = `
    const { existsSync } = require('node:fs');
    const counts = {};
    const ask = (host) => new Promise((resolve) => {
      const request = require('node:http').get({ host, port: 8080, agent: false, timeout: 5000 }, (response) =>
        require('node:stream/consumers').text(response).then(resolve, (error) => resolve(error.message)));
      request.on('error', (error) => resolve(error.message)).on('timeout', () => request.destroy());
    });
    const keepAsking = async (host) => {
      for (let round = 0; round < 5000 && !existsSync(${JSON.stringify(stop)}); round++) {
        const answer = (await ask(host)).trim();
        counts[answer] = (counts[answer] ?? 0) + 1;
        await new Promise((resolve) => setTimeout(resolve, 25));
      }
    };
    Promise.all(process.argv.slice(1).map(keepAsking)).then(() => console.log(JSON.stringify(counts)));`;
  const addresses = lab.hosts.map((host) => lab.address(host));
  const load = lab.output(HUB, [process.execPath, '-e', script, ...addresses], { timeoutMs: 300_000 });
  const end = async () => {
    writeFileSync(stop, '');
    return JSON.parse(await load);
  };
  onTestFinished(async () => void (await end()));
  return end;
}

test('a rolling update and a drain under steady load lose no request, and the virtual address stays', async () => {
  onTestFinished(async () => void (await cluster.berth('node', 'activate', 'n2')));
  const file = (image) => ({
    services: {
      web: {
        image,
        // It listens only after a while, and SIGTERM ends it at once.
        command: idle('sleep 0.5; httpd -h /www'),
        healthcheck: { test: 'wget -qO- 127.0.0.1', interval: '500ms', timeout: '10s', start_period: '1m' },
        ports: ['8080:80'],
        deploy: {
          replicas: 2,
          placement: { constraints: ['node.hostname != n3'] },
          update_config: { monitor: '200ms' },
        },
      },
      client: server('n3'),
    },
  });
  const client = taskOf(await cluster.launch('demo', file(BOX_1)), 'client');
  await Promise.all(lab.hosts.map((host) => eventually(() => httpGet(`http://${lab.address(host)}:8080/`))));
  const [virtual] = await addressesOf(client, 'web');
  const endLoad = steadyLoad();
  const fromInside = inside(
    client,
    `for n in $(seq 3000); do [ -e /tmp/stop ] && break; timeout 5 wget -qO- ${virtual} || echo lost; sleep 0.05; done`,
  );

  await cluster.deploy('demo', file(BOX_2));
  await cluster.berth('node', 'drain', 'n2');
  expect(spread(await cluster.ps('demo_web'))).toEqual({ n1: 2 });

  await inside(client, 'touch /tmp/stop');
  expect(await endLoad()).toEqual({ 1: expect.any(Number), 2: expect.any(Number) });
  expect(new Set((await fromInside).stdout.trim().split('\n'))).toEqual(new Set(['1', '2']));
  expect(await addressesOf(client, 'web')).toEqual([virtual]);
}, 240_000);

test('a node that is down leaves the names, and comes back into them', async () => {
  onTestFinished(async () => {
    await lab.heal('n3');
    await cluster.nodesReady();
  });
  const tasks = await cluster.launch('demo', {
    services: { web: server('n1', { deploy: { mode: 'global', endpoint_mode: 'dnsrr' } }) },
  });
  const asker = tasks.find(({ node }) => node === 'n1');
  const answersWith = (some) =>
    untilPasses(async () => expect(await addressesOf(asker, 'web')).toEqual(some.map(({ address }) => address).sort()));
  await answersWith(tasks);
  await lab.cut('n3');
  await answersWith(tasks.filter(({ node }) => node !== 'n3'));
  await lab.heal('n3');
  await answersWith(tasks);
});

test('a node whose routes clash with the range runs tasks on networks of its own, and the cut is warned of', async () => {
  const route = (verb) => lab.output('n3', ['ip', 'route', verb, '10.213.7.0/24', 'via', lab.address(HUB)]);
  await route('add');
  onTestFinished(async () => void (await route('del')));
  await cluster.agents.n3.restart();
  await untilPasses(async () =>
    expect(await cluster.berth('node', 'ls')).toContain('its route to 10.213.7.0/24 overlaps'),
  );

  const tasks = await cluster.launch('demo', {
    services: {
      free: server('n1', { deploy: { replicas: 3 } }),
      web: server('n3', { ports: ['8080:80'] }),
      db: server('n3'),
    },
  });
  expect(tasks.filter(({ node }) => node === 'n3')).toMatchObject([
    { service: 'demo_db', address: null },
    { service: 'demo_web', address: null },
  ]);
  await reaches(taskOf(tasks, 'web'), 'db');
  expect(await httpGet(`http://${lab.address('n3')}:8080/`)).toBe('1');
  expect((await cluster.run(['ps', 'demo'])).stderr).toContain(
    'demo_db, demo_web on n3 are cut off from demo_free, since n3 is not on the cluster network: its route to 10.213.7.0/24',
  );
});
