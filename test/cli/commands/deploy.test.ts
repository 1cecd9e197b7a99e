import { truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { berth, isolate } from '../support.ts';

function files(nodes) {
  const folder = isolate();
  const [composePath, nodesPath] = [join(folder, 'compose.yaml'), join(folder, 'nodes.json')];
  const deploy = { replicas: 3, placement: { max_replicas_per_node: 1 } };
  writeFileSync(composePath, JSON.stringify({ services: { web: { image: 'app', cpu_percent: 5, deploy } } }));
  writeFileSync(nodesPath, nodes);
  return { nodesPath, args: ['plan', '-f', composePath, '--nodes', nodesPath, 'demo'] };
}

test("an offline plan exits 0 with tasks pending, and carries the reader's warnings", async () => {
  const { args } = files('\ufeff[{"name": "n1"},\r\n{"name": "n2"}]\r\n');
  const { code, stdout } = await berth(...args, '--json');
  expect(code).toBe(0);
  expect(JSON.parse(stdout)).toMatchObject({
    services: [{ name: 'demo_web', action: 'create', placed: { n1: 1, n2: 1 }, pending: 1 }],
    warnings: expect.arrayContaining([expect.stringContaining('cpu_percent is not applied')]),
  });
  expect((await berth(...args)).stdout).toContain('start 2 tasks, stop 0 and leave 1 pending');
});

test.each([
  ['[\n {"name": pi}\n]', /nodes.json:2:11: not valid JSON: unexpected "p"/],
  ['[\n {"name": "a"},\n]', /nodes.json:3:1: not valid JSON: unexpected "]"/],
  ['[{"name": "a"\n "id": "b"}]', /nodes.json:2:2: not valid JSON: Expected ','/],
  ['', /nodes.json:1:1: not valid JSON: it ends too early/],
  ['[{"name": "a", "status": "asleep"}]', /nodes.json: .*status/],
])('the nodes %j are refused with their place', async (nodes, message) => {
  expect(await berth(...files(nodes).args)).toEqual({ code: 2, stdout: '', stderr: expect.stringMatching(message) });
});

test('a nodes file past the limit is refused', async () => {
  const { args, nodesPath } = files('');
  truncateSync(nodesPath, 65 * 2 ** 20);
  expect(await berth(...args)).toMatchObject({ code: 2, stderr: expect.stringContaining('limit of 64 MiB') });
});
