import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { output } from '../../../../scripts/process.ts';
import { Cluster } from '../../../support/cluster.ts';
import { eventually, untilPasses } from '../../../support/eventually.ts';
import { BOX_1, HUB, httpGet, inspect, lab, SERVE } from '../../../support/lab.ts';
import { pinnedTo } from '../../../support/stacks.ts';
import { ask, begin, endProbes, exec, get, knock, sh } from './lab.ts';
import { server } from './stacks.ts';

// What a file that was written for Compose counts on. One cluster and two stacks for all.

const OUTSIDE = '192.0.2.1';
const [hub, n1, n2] = [HUB, 'n1', 'n2'].map((host) => lab.address(host));
const cluster = new Cluster();
/** By service. */
const tasks = {};
let forwardPolicy: string;

/** A service that listens only on one of its own names, and is never restarted. */
function checked(name, node, url, keys = {}) {
  const healthcheck = { test: `wget -qO- ${url}`, interval: '1s', timeout: '5s', retries: 100 };
  const command = ['sh', '-c', `httpd -f -p $$(/resolve ${name}):80 -h /www`];
  return { image: BOX_1, command, init: true, restart: 'no', healthcheck, deploy: pinnedTo(node), ...keys };
}

function stacksWith(resolver) {
  const volumes = [`${resolver}:/resolve:ro`];
  const services = {
    client: server('client', {
      volumes,
      networks: ['default', 'edge'],
      hostname: 'front',
      domainname: 'example',
      external_links: ['other-api-1:upstream'],
      deploy: pinnedTo('n1'),
    }),
    searcher: server('searcher', {
      volumes,
      dns_search: ['nowhere.test', 'example'],
      dns_opt: ['ndots:5'],
      deploy: pinnedTo('n1'),
    }),
    db: server('db', {
      hostname: 'pg-{{.Task.Slot}}',
      domainname: 'corp.test',
      networks: { default: { aliases: ['Store'] }, back: { aliases: ['hidden'] } },
      deploy: pinnedTo('n2'),
    }),
    ping: checked('ping', 'n1', 'ping pong', { volumes }),
    pong: checked('table', 'n2', 'ping', { volumes, networks: { default: { aliases: ['table'] } } }),
    sick: checked('sick', 'n2', 'sick/missing', { volumes, ports: ['8080:80'] }),
  };
  services.sick.healthcheck.start_period = '1h';
  const lan = { enable_ipv6: true, ipam: { config: [{ subnet: '172.30.0.0/24' }, { subnet: 'fd00:30::/64' }] } };
  const edge = { external: true };
  const api = server('api', {
    volumes,
    networks: { edge: {}, lan: { ipv4_address: '172.30.0.5' } },
    ports: ['8081:80'],
    deploy: pinnedTo('n1'),
  });
  return {
    shop: { services, networks: { back: {}, edge } },
    other: { services: { api }, networks: { edge, lan } },
  };
}

/** With musl, which asks for A and AAAA at once. */
async function resolved(task, ...names) {
  return (await exec(task, `/resolve ${names.join(' ')}`)).split('\n');
}

beforeAll(async () => {
  forwardPolicy = await sh('n1', 'iptables -S FORWARD | head -1; iptables -P FORWARD DROP');
  await Promise.all([
    begin(HUB, 'resolver', { host: hub, address: OUTSIDE }),
    cluster.start({ hosts: ['n1', 'n2'], managerArgs: ['--node-timeout', '120s'] }),
  ]);
  const resolver = join(cluster.dir, 'resolve');
  await output(['musl-gcc', '-static', '-o', resolver, fileURLToPath(new URL('./resolve.c', import.meta.url))]);
  await cluster.berth('network', 'create', 'edge');
  for (const [stack, file] of Object.entries(stacksWith(resolver)))
    await cluster.berth('deploy', '--detach', '-f', cluster.composeFile(stack, file), stack);
  try {
    const all = await eventually(
      async () => {
        const found = await cluster.ps();
        expect(found.filter(({ up }) => !up)).toMatchObject([{ service: 'shop_sick' }]);
        return found;
      },
      { timeoutMs: 80_000 },
    );
    for (const task of all) tasks[task.service.split('_')[1]] = { ...task, pid: (await inspect(task)).State.Pid };
  } catch (error) {
    cluster.printLogs();
    throw error;
  }
});

afterEach(({ task }) => void (task.result?.state === 'fail' && cluster.printLogs()));

afterAll(async () => {
  await endProbes();
  await cluster.close();
  await sh('n1', `iptables ${forwardPolicy}`);
});

describe('names', () => {
  const namesOfDb = ({ id, containerId }) => [
    ...['shop-db-1', 'shop_db_1', 'SHOP-DB-1.Shop_Default', `shop_db.1.${id}`, containerId.slice(0, 12)],
    ...['pg-1', 'pg-1.shop_default', 'pg-1.corp.test'],
  ];

  test("each of a container's names reaches it from another node, with musl and glibc", async () => {
    const { client, db } = tasks;
    const own = namesOfDb(db);
    expect(await resolved(client, ...own)).toEqual(own.map(() => db.address));
    const all = [...own, 'db', 'store', 'db.shop_default', 'tasks.shop_db'];
    const pages = await exec(client, `for name in ${all.join(' ')}; do wget -qO- $name/cgi-bin/who; echo; done`);
    expect(pages.split('\n')).toEqual(all.map(() => `db ${client.address}`));
    expect(await resolved(client, db.address)).toEqual(['shop-db-1.shop_default']);
  });

  test('a name holds only on the networks that the two share, and a link only for the task that has it', async () => {
    const { client, searcher, api, db } = tasks;
    const names = [...namesOfDb(db), 'db', db.address];
    expect(await resolved(api, ...names)).toEqual(names.map(() => 'unknown'));
    expect(await resolved(client, 'hidden', 'shop-db-1.shop_back', 'upstream')).toEqual([
      'unknown',
      'unknown',
      api.address,
    ]);
    expect(await resolved(searcher, 'upstream.', 'other-api-1.')).toEqual(['unknown', 'unknown']);
  });

  test("a hostname with its domain hides no name that the host's resolver knows", async () => {
    expect(await resolved(tasks.searcher, 'front.', 'front.example.')).toEqual([
      expect.stringMatching(/^10\./),
      OUTSIDE,
    ]);
  });

  test('search domains are tried as ndots says, and no query of many is lost', async () => {
    const { client, searcher, db } = tasks;
    expect(await resolved(searcher, 'www', 'shop-db-1.')).toEqual([OUTSIDE, db.address]);
    const many = Array(200).fill('shop-db-1');
    // musl would ask again only after 2.5 seconds.
    const script = `for name in ${many.join(' ')}; do timeout 2 /resolve $name; done | sort -u`;
    expect(await exec(client, script)).toBe(db.address);
  });

  test("on a network of the node's own, a container has Compose's names too", async () => {
    expect(await resolved(tasks.api, 'other-api-1.other_lan')).toEqual([expect.stringContaining('172.30.0.5')]);
  });
});

describe('health', () => {
  test('two services that listen on their own names and check each other are healthy with no restart', () => {
    expect([tasks.ping, tasks.pong]).toMatchObject(Array(2).fill({ up: true, restarts: 0 }));
  });

  test('a service with no healthy task answers by its name and its port', async () => {
    await untilPasses(async () => expect(await exec(tasks.client, 'wget -qO- sick tasks.sick')).toBe('1\n1'));
    for (const node of [n1, n2]) expect(await httpGet(`http://${node}:8080/`)).toBe('1');
  });
});

test('multicast and broadcast are heard once by the tasks of a shared network on the node, and by no others', async () => {
  const { client, searcher, api } = tasks;
  const group = '239.255.255.250';
  const members = await Promise.all(
    ['client', 'searcher', 'api'].map((name) =>
      begin(tasks[name], 'member', { name, group, from: tasks[name].address }),
    ),
  );
  const answers = ({ address, ...task }) =>
    ask(task, ...[group, '255.255.255.255', '10.215.255.255'].map((host) => ({ kind: 'call', host, from: address })));
  await untilPasses(async () => expect(await answers(client)).toEqual(Array(3).fill('api client searcher')));
  await untilPasses(async () => expect(await answers(searcher)).toEqual(Array(3).fill('client searcher')));
  await untilPasses(async () => expect(await answers(api)).toEqual(Array(3).fill('api client')));
  expect(await Promise.all(members.map((member) => member.finish()))).toEqual(
    [
      [client, searcher, api],
      [client, searcher],
      [client, api],
    ].map((heard) => heard.map(({ address }) => address).sort()),
  );
});

describe("beside Docker's own networks and rules", () => {
  test('a task reaches the port that a plain container publishes on its host, and no other of that container', async () => {
    const id = await lab.docker('n1', 'run', '-d', '-p', '8082:80', BOX_1, ...SERVE);
    onTestFinished(() => lab.docker('n1', 'rm', '-f', id));
    const address = await lab.docker('n1', 'inspect', '-f', '{{.NetworkSettings.Networks.bridge.IPAddress}}', id);
    const page = { path: '/', timeoutMs: 2000 };
    await untilPasses(async () => expect(await ask(tasks.client, get(n1, 8082, page))).toEqual(['1']));
    expect(await ask(tasks.client, knock(address))).toEqual(['SILENCE']);
  });

  test('a task whose default route is on a network with IPv6 replies to clients by the cluster network', async () => {
    const { api } = tasks;
    expect(await exec(api, 'ip route | grep default')).toMatch(/^default via 172.30.0.1 /);
    expect(await sh('n1', `nsenter -t ${api.pid} -n ip route get ${hub} from ${api.address}`)).toContain('via 10.212.');
    expect(await ask(HUB, get(n1, 8081))).toEqual([`api ${hub}`]);
  });

  test("with ufw-docker's rules, a port answers the clients that they let through, and no others", async () => {
    const change = (verb, ...rules) => sh('n1', rules.map((rule) => `iptables ${verb} DOCKER-USER ${rule}`).join(';'));
    // In reverse order, because each rule is inserted at the top.
    const rules = [
      '-m conntrack --ctstate NEW -d 10.0.0.0/8 -j DROP',
      `-s ${hub} -j RETURN`,
      '-s 10.212.0.0/14 -j RETURN',
    ];
    await change('-I', ...rules);
    onTestFinished(() => change('-D', ...rules));
    // Losing this rule makes the agent put all of its rules back in their places.
    await sh('n1', 'iptables -F OUTPUT');
    await untilPasses(async () => expect(await sh('n1', 'iptables -S OUTPUT')).toContain('berth:canary'));
    const ports = (more) => [get(n1, 8080, { path: '/', ...more }), get(n1, 8081, more)];
    expect(await ask(HUB, ...ports())).toEqual(['1', `api ${hub}`]);
    expect(await ask('n3', ...ports({ timeoutMs: 400 }))).toEqual(['SILENCE', 'SILENCE']);
  });
});

test('doctor finds tasks that are cut off from each other while their nodes are not', async () => {
  const findings = async () =>
    JSON.parse((await cluster.run(['doctor', '--json'])).stdout).findings.filter(({ name }) => name.endsWith('paths'));
  const well = (node, name) => ({ node, name });
  expect(await findings()).toEqual(['n1', 'n2'].flatMap((node) => [well(node, 'paths'), well(node, 'task paths')]));
  const drop = 'iifname "berth-vx" fib daddr type != local drop';
  await lab.output('n2', [
    'nft',
    `table ip fault { chain in { type filter hook prerouting priority -300; ${drop}; }; }`,
  ]);
  onTestFinished(() => lab.run('n2', ['nft', 'delete table ip fault']));
  expect((await findings()).map(({ problem }) => problem)).toEqual([
    undefined,
    expect.stringMatching(/^shop_\w+ gets no answer from shop_\w+ on n2$/),
    undefined,
    expect.stringMatching(/^shop_\w+ gets no answer from shop_\w+ on n1$/),
  ]);
});
