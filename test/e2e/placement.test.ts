import { createHash } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { startCluster } from '../support/cluster.ts';
import { untilPasses } from '../support/eventually.ts';
import { BOX_1, idle, inspect, lab, REGISTRY, runningContainers } from '../support/lab.ts';
import { containerIds, settled, web, webStack } from '../support/stacks.ts';

test('labels start, move and stop real containers, and why tells the way', async () => {
  const cluster = await startCluster();
  const placement = { constraints: ['node.labels.disk == ssd'] };
  await cluster.berth('node', 'label', 'n1', 'disk=sdd');
  await cluster.deploy(
    'demo',
    { services: { web: web({ placement }), each: web({ mode: 'global', placement }) } },
    '--detach',
  );
  expect(await cluster.berth('why', 'demo_web')).toContain('berth node label n1 disk=ssd');
  expect(await cluster.berth('why', 'demo_each')).toContain('matches this global service');

  await cluster.berth('node', 'label', 'n1', 'disk=ssd');
  await settled(cluster, 'demo', { n1: 2 });
  await cluster.berth('node', 'label', 'n2', 'disk=ssd');
  await settled(cluster, 'demo', { n1: 2, n2: 1 });
  await cluster.berth('node', 'label', 'n1', 'disk-');
  const tasks = await settled(cluster, 'demo', { n2: 2 });
  await untilPasses(async () => expect(await runningContainers()).toEqual(containerIds(tasks)));
  const evicted = (await cluster.ps('demo', '--all')).filter((task) => task.node === 'n1');
  expect(evicted).toMatchObject(Array(2).fill({ reason: expect.stringContaining('node.labels.disk is not set') }));
});

test('a declared device, a host volume and a generic resource reach the container, and an edit evicts it', async () => {
  const cluster = await startCluster({ hosts: ['n1'] });
  await lab.output('n2', [
    'sh',
    '-ec',
    'rm -rf /srv/hw; mkdir -p /srv/hw/media; echo film >/srv/hw/media/a; mknod /srv/hw/zero c 1 5',
  ]);
  const config = join(cluster.dir, 'agent.json');
  const offered = {
    host_volumes: { media: { path: '/srv/hw/media', read_only: true } },
    generic_resources: { licence: ['first', 'second'] },
  };
  const devices = [{ vendor: 'acme', type: 'tpu', id: 'tpu0', paths: ['/srv/hw/zero'] }];
  writeFileSync(config, JSON.stringify({ ...offered, devices }));
  await cluster.join('n2', { args: ['--config', config] });

  const service = {
    image: BOX_1,
    command: idle(
      'echo "$$(cat /media/a) $$(head -c 3 /srv/hw/zero | wc -c) $$DOCKER_RESOURCE_LICENCE $$BERTH_DEVICES"',
    ),
    volumes: ['media:/media:ro'],
    deploy: {
      resources: { reservations: { generic_resources: [{ discrete_resource_spec: { kind: 'licence', value: 1 } }] } },
    },
    'x-berth': { devices: [{ name: 'acme/tpu' }] },
  };
  const file = { services: { infer: service }, volumes: { media: { 'x-berth': { host_volume: 'media' } } } };
  const plan = await cluster.json('plan', '-f', cluster.composeFile('demo', file), 'demo');
  expect(plan.services).toMatchObject([{ action: 'create', placed: { n2: 1 }, pending: 0 }]);
  const [task] = await cluster.deploy('demo', file);
  expect(task).toMatchObject({ node: 'n2', devices: ['licence=first', 'tpu0'] });
  expect(await cluster.berth('logs', 'demo_infer')).toContain('film 3 first tpu0');
  expect((await inspect(task)).Mounts).toContainEqual(expect.objectContaining({ Source: '/srv/hw/media', RW: false }));

  const second = await cluster.run(['scale', 'demo_infer=2']);
  expect(second).toMatchObject({ code: 1, stderr: expect.stringContaining('no matching device on 1 node') });

  writeFileSync(config, JSON.stringify(offered));
  await untilPasses(async () => expect(await runningContainers()).toEqual([]));
});

test("an image goes only where its manifest says that it runs, and anywhere if the registry can't say", async () => {
  const cluster = await startCluster({ hosts: ['n1'] });
  const foreign = `${REGISTRY}/foreign:1`;
  // `docker import` stamps the engine's own architecture on an image, so this one is put together by hand.
  const layer = Buffer.alloc(1024);
  const rootfs = { type: 'layers', diff_ids: [`sha256:${createHash('sha256').update(layer).digest('hex')}`] };
  const files = {
    'layer.tar': layer,
    'image.json': JSON.stringify({ os: 'linux', architecture: 's390x', config: {}, rootfs }),
    'manifest.json': JSON.stringify([{ Config: 'image.json', RepoTags: [foreign], Layers: ['layer.tar'] }]),
  };
  for (const [name, content] of Object.entries(files)) writeFileSync(join(cluster.dir, name), content);
  const push = `tar -C ${cluster.dir} -c ${Object.keys(files).join(' ')} | docker load && docker push -q ${foreign}`;
  await lab.output('n1', ['sh', '-ec', push]);
  const refused = await cluster.tryDeploy('demo', webStack({}, { image: foreign }));
  expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining('unsupported platform on 1 node') });

  const local = `${REGISTRY}/unpushed:1`;
  await lab.docker('n1', 'pull', '-q', BOX_1);
  await lab.docker('n1', 'tag', BOX_1, local);
  const taken = await cluster.tryDeploy('demo', webStack({}, { image: local }));
  expect(taken).toMatchObject({ code: 0, stderr: expect.stringContaining('no node is filtered by platform') });
});
