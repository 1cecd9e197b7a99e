import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { BUSYBOX } from '../../scripts/busybox.ts';
import { ROOT } from '../../scripts/checkout.ts';
import { referenceOf } from '../../scripts/lab/images/push.ts';
import { startCluster } from '../support/cluster.ts';
import { eventually, untilPasses } from '../support/eventually.ts';
import { BOX_1, HUB, idle, lab, REGISTRY } from '../support/lab.ts';
import { POSTGRES, REDIS, sql, withImages } from '../support/programs.ts';
import { importTraefik, TRAEFIK } from './swarm/site.ts';

const TRAEFIK_IMAGE = `${REGISTRY}/traefik:1`;

async function pushTraefik() {
  await importTraefik('n1');
  const id = await lab.docker('n1', 'create', TRAEFIK, '/traefik');
  await lab.docker('n1', 'commit', '-c', 'ENTRYPOINT ["/traefik"]', id, TRAEFIK_IMAGE);
  await lab.docker('n1', 'rm', id);
  await lab.output('n1', ['docker', 'push', TRAEFIK_IMAGE], { timeoutMs: 200_000 });
  onTestFinished(() =>
    Promise.all(lab.hosts.map((host) => lab.run(host, ['docker', 'rmi', '-f', TRAEFIK, TRAEFIK_IMAGE]))),
  );
}

test("the homelab example runs unchanged on three hosts, behind a Traefik that reads Docker's socket", async () => {
  const [cluster] = await Promise.all([startCluster(), pushTraefik(), withImages('postgres', 'redis', 'dnsmasq')]);
  const env = {
    ...{ TRAEFIK_IMAGE, BUSYBOX_IMAGE: BOX_1, POSTGRES_IMAGE: POSTGRES, REDIS_IMAGE: REDIS },
    ...{ DNSMASQ_IMAGE: referenceOf('dnsmasq'), LAB_ADDRESS: lab.address('n2'), DB_PASSWORD: 'example' },
  };
  const deploy = async (project, ...flags) => {
    const file = join(ROOT, 'examples/homelab', project, 'compose.yaml');
    const { code, stderr } = await cluster.run(['deploy', '-f', file, ...flags], { env });
    expect(code, stderr).toBe(0);
    return stderr;
  };
  await deploy('proxy');
  await deploy('dns');
  expect(await deploy('visits')).toMatch(/visits_web is kept there; to set them free, mount \/run\/berth\/swarm.sock/);
  const nodesOf = async (stack) => [...new Set((await cluster.ps(stack)).map(({ node }) => node))];
  expect(await nodesOf('visits')).toEqual(await nodesOf('proxy'));
  expect(await nodesOf('dns')).not.toEqual(await nodesOf('proxy'));

  for (const [index, host] of lab.hosts.entries()) {
    const address = lab.address(host);
    const answer = await lab.output(HUB, [BUSYBOX, 'nslookup', '-type=A', 'visits.home.arpa', address]);
    expect(answer).toContain(`Address: ${lab.address('n2')}`);
    const get = [BUSYBOX, 'wget', '-qO-', '--header', 'Host: visits.home.arpa', `http://${address}/`];
    expect(await eventually(() => lab.output(HUB, get, { timeoutMs: 5000 }))).toBe(`Visit ${index + 1}`);
  }
  await untilPasses(async () =>
    expect(await sql({ stack: 'visits', service: 'db' }, 'SELECT count(*) FROM visits')).toBe('3'),
  );
}, 400_000);

test("a service on the host's network reaches its loopback database, and a drain takes both to one node", async () => {
  const cluster = await startCluster();
  const services = {
    home: { image: BOX_1, command: idle(), network_mode: 'host' },
    db: { image: BOX_1, command: idle('httpd -h /www'), ports: ['127.0.0.1:6379:80'] },
    web: { image: BOX_1, command: idle() },
  };
  const onOneNode = async () => {
    const tasks = await cluster.ps('house');
    const { node, containerId } = tasks.find(({ service }) => service === 'house_home');
    expect(tasks.map((task) => task.node)).toEqual([node, node, node]);
    expect(await eventually(() => lab.docker(node, 'exec', containerId, 'wget', '-qO-', '127.0.0.1:6379'))).toBe('1');
    return node;
  };
  await cluster.launch('house', { services });
  const first = await onOneNode();
  await cluster.berth('node', 'drain', first);
  expect(await onOneNode()).not.toBe(first);
});
