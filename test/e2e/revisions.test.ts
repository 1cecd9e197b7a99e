import { expect, onTestFinished, test } from 'vitest';
import { sharedCluster } from '../support/cluster.ts';
import { BOX_1, BOX_2, HUB, inspect, lab, REGISTRY, runningContainers, SERVE } from '../support/lab.ts';
import { containerIds, pageOf } from '../support/stacks.ts';
import { release, releasesOf } from './rollouts.ts';

const cluster = sharedCluster({ hosts: ['n1', 'n2'] });

function reversed(value) {
  if (typeof value !== 'object') return value;
  if (Array.isArray(value)) return value[0] === 'sh' ? value : value.toReversed();
  return Object.fromEntries(
    Object.entries(value)
      .map(([key, item]) => [key, reversed(item)])
      .reverse(),
  );
}

test('the same file in another order restarts nothing, and neither do replicas, labels or placement', async () => {
  const keys = { environment: ['A=1', 'B=2'], tmpfs: ['/a', '/b'], volumes: ['/c', '/d'], ports: ['80', '81'] };
  const file = { services: { web: release(1, {}, keys) } };
  const before = containerIds(await cluster.deploy('same', file));
  for (const again of [file, reversed(file)]) {
    const { services } = await cluster.json('deploy', '-f', cluster.composeFile('same', again), 'same');
    expect(services).toEqual([{ name: 'same_web', action: 'unchanged' }]);
  }
  expect(await runningContainers()).toEqual(before);
  expect(await cluster.json('history', 'same')).toHaveLength(1);

  const deploy = { replicas: 2, labels: { team: 'a' }, placement: { constraints: ['node.role == worker'] } };
  await cluster.deploy('same', { services: { web: release(1, deploy, keys) } });
  expect(await runningContainers()).toEqual(expect.arrayContaining(before));
  expect(await releasesOf('same_web')).toEqual([1, 1]);
});

test('a tag is pinned until a deploy pulls it, and a registry that is away changes nothing', async () => {
  const image = `${REGISTRY}/box:moving`;
  const pointAt = async (source) => {
    const script = `docker pull -q ${source}; docker tag ${source} ${image}; docker push ${image}; docker rmi ${image}`;
    return /digest: (\S+)/.exec(await lab.output('n3', ['sh', '-ec', script]))[1];
  };
  const file = (n) => ({ services: { web: release(n, {}, { image, command: SERVE, ports: ['80'] }) } });
  const pages = async () => Promise.all((await cluster.ps('tag')).map(pageOf));

  const first = await pointAt(BOX_1);
  await cluster.deploy('tag', file(1));
  const second = await pointAt(BOX_2);
  await cluster.berth('scale', 'tag_web=2');
  expect(await pages()).toEqual(['1', '1']);
  expect(await cluster.service('tag_web')).toMatchObject({ image, imageDigest: first });

  const moved = await cluster.deploy('tag', file(1), '--pull');
  expect(await pages()).toEqual(['2', '2']);
  for (const task of moved) expect((await inspect(task)).Config.Image).toContain(second);

  const rule = ['INPUT', '-p', 'tcp', '--dport', '5000', '-j', 'REJECT', '--reject-with', 'tcp-reset'];
  await lab.output(HUB, ['iptables', '-I', ...rule]);
  onTestFinished(async () => void (await lab.output(HUB, ['iptables', '-D', ...rule])));
  expect(await cluster.tryDeploy('tag', file(1))).toMatchObject({ code: 0, stderr: expect.stringContaining(image) });
  expect(await runningContainers()).toEqual(containerIds(moved));
  await cluster.deploy('tag', file(2));
  expect(await releasesOf('tag_web')).toEqual([2, 2]);
  expect(await cluster.service('tag_web')).toMatchObject({ imageDigest: second });
});

test('history lists what changed, rollback returns a service or a stack, and restart replaces containers', async () => {
  const releases = () => Promise.all(['web', 'db', 'extra'].map((name) => releasesOf(`shop_${name}`)));
  const secret = { environment: { PASSWORD: 'hunter2' } };
  await cluster.deploy('shop', { services: { web: release(1), db: release(1) } });
  await cluster.deploy('shop', { services: { web: release(2, {}, secret), db: release(2), extra: release(2) } });
  const history = await cluster.berth('history', 'shop');
  expect(history).toMatch(/^2\* .* deploy +shop_web: .*environment/m);
  expect(history + (await cluster.berth('history', 'shop', '--json'))).not.toContain('hunter2');

  await cluster.berth('rollback', 'shop_web');
  expect(await releases()).toEqual([[1], [2], [2]]);
  await cluster.berth('rollback', 'shop', '--to', '1');
  expect(await releases()).toEqual([[1], [1], []]);
  expect(await cluster.run(['rollback', 'shop', '--to', '99'])).toMatchObject({
    stderr: expect.stringContaining('99'),
  });

  const [[db], [web]] = await Promise.all([cluster.ps('shop_db'), cluster.ps('shop_web')]);
  expect(await cluster.json('restart', 'shop_web')).toMatchObject({ outcome: 'converged' });
  const restarted = await runningContainers();
  expect(restarted).toHaveLength(2);
  expect(restarted).toContain(db.containerId);
  expect(restarted).not.toContain(web.containerId);
  const causes = (await cluster.json('history', 'shop')).map(({ cause }) => cause);
  expect(causes).toEqual(['deploy', 'deploy', 'rollback', 'rollback', 'restart']);

  await cluster.deploy('shop', { services: { web: release(1), db: release(1) } });
  expect(await runningContainers()).toEqual(restarted);
});
