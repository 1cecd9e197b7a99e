import { expect, onTestFinished, test } from 'vitest';
import { sharedCluster } from '../support/cluster.ts';
import { BOX_1, lab, REGISTRY, SERVE } from '../support/lab.ts';
import { containerIds, HOST_PORT, webStack } from '../support/stacks.ts';

const cluster = sharedCluster({ hosts: ['n1'] });

/** With no --timeout, so that a deploy that would wait for ever fails the test. */
async function failureOf(file) {
  const { code, stdout, stderr } = await cluster.tryDeploy('bad', file);
  expect(code, stdout + stderr).toBe(1);
  return stdout + stderr;
}

test('a missing image fails the deploy, which names it, as ps does', async () => {
  const image = `${REGISTRY}/box:missing`;
  const message = await failureOf(webStack({}, { image }));
  expect(message).toContain(image);
  expect(message).toMatch(/not found|manifest unknown/);
  expect(await cluster.berth('ps', 'bad', '--all')).toContain('box:missing');
});

test('a command that does not exist fails the deploy, which names it', async () => {
  expect(await failureOf(webStack({}, { command: ['no-such-program'] }))).toMatch(/no-such-program.*not found/);
});

test('a command that keeps exiting fails the deploy, which gives its exit code', async () => {
  expect(await failureOf(webStack({}, { command: ['sh', '-c', 'exit 42'] }))).toMatch(/exit\D*42/);
});

test('a port that another container holds fails the deploy, which names it', async () => {
  const holder = await lab.docker('n1', 'run', '-d', '-p', '8080:80', BOX_1, ...SERVE);
  onTestFinished(async () => void (await lab.docker('n1', 'rm', '-f', holder)));
  const message = await failureOf(webStack({}, { ports: [HOST_PORT] }));
  expect(message).toContain('8080');
  expect(message).toMatch(/already allocated|in use/);
});

test.each([
  ['its host port', { replicas: 2 }, { ports: [HOST_PORT] }, 'host-mode port already in use on 1 node'],
  ['its memory', { resources: { reservations: { memory: '9000G' } } }, {}, 'insufficient resources on 1 node'],
  ['a constraint', { placement: { constraints: ['node.labels.a == b'] } }, {}, 'constraints not satisfied on 1 node'],
])('a task that fits nowhere because of %s fails the deploy and stays pending', async (_, deploy, keys, reason) => {
  expect(await failureOf(webStack(deploy, keys))).toContain(reason);
  expect((await cluster.ps('bad')).filter((task) => task.state === 'pending')).toMatchObject([
    { node: null, reason: expect.stringContaining(reason) },
  ]);
});

test('broken YAML is refused with its file and line, and changes nothing', async () => {
  const before = await cluster.launch('demo', webStack());
  const { code, stderr } = await cluster.tryDeploy('demo', 'services:\n  web:\n    image: a\n   ports: [80\n');
  expect(code).toBe(2);
  expect(stderr).toMatch(/compose\.yaml:4/);
  expect(containerIds(await cluster.ps('demo'))).toEqual(containerIds(before));
});

test('a key that is not applied is named', async () => {
  const { stdout, stderr } = await cluster.tryDeploy('demo', webStack({}, { develop: { watch: [] } }));
  expect(stdout + stderr).toContain('develop');
});

test.each([
  [['scale', 'nothing_web=2']],
  [['rm', 'nothing']],
  [['logs', 'nothing_web']],
  [['node', 'drain', 'nothing']],
])('%j says that there is no such thing', async (args) => {
  const { code, stderr } = await cluster.run(args);
  expect([1, 2]).toContain(code);
  expect(stderr).toContain('nothing');
});
