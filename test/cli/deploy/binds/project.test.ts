import { chmodSync, statSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { FILE_LIMITS } from '../../../../shared/model/secrets.ts';
import { web } from '../../compose/project.ts';
import { complete, N1, refused } from './support.ts';

const project = (lines, more = {}) => ({ 'compose.yaml': web(lines), 'conf/a.txt': 'a', '../above': 'b', ...more });
const READS = 'volumes: [./conf:/conf:ro]';

test.each([
  ['a read-only bind', READS],
  ['a writable one that is yet to be made', 'volumes: [./data:/data]'],
  ['one above the folder', 'volumes: [../above:/above]'],
  ['one in the long form', 'volumes: [{type: bind, source: ../above, target: /above}]'],
])('from a node, %s pins the service and stays a bind', async (_, lines) => {
  const { placement, container, contents, warnings } = await complete(project(lines), { node: N1 });
  expect(placement.projectNodeId).toBe(N1.id);
  expect(container.mounts).toMatchObject([{ type: 'bind' }]);
  expect([container.files, contents, warnings]).toEqual([undefined, undefined, []]);
});

test.each([
  ['from a machine that is no node', '', {}],
  ['for a global service', 'deploy: {mode: global}', { node: N1 }],
  ['for several replicas', 'deploy: {replicas: 2}', { node: N1 }],
  ['for a service that is at home elsewhere', '', { node: N1, elsewhere: ['web'] }],
])('a read-only bind is sent as a copy %s', async (_, lines, options) => {
  const { placement, container, contents } = await complete(project(`${READS}\n${lines}`), options);
  expect(placement.projectNodeId).toBeUndefined();
  expect(container.mounts).toBeUndefined();
  expect(container.files).toEqual([{ kind: 'bind', name: 'conf', target: '/conf' }]);
  expect(contents['bind:conf'].map(({ path }) => path)).toEqual(['', 'a.txt']);
});

test('a global service that writes to the folder is pinned, with a warning, and nothing is sent', async () => {
  const lines = 'volumes: [./conf:/conf:ro, ./data:/data]\ndeploy: {mode: global}';
  const { placement, contents, warnings } = await complete(project(lines), { node: N1 });
  expect([placement.projectNodeId, contents]).toEqual([N1.id, undefined]);
  expect(warnings).toEqual([expect.stringMatching(/web runs only on n1, which has .*data: it is writable$/)]);
});

test.each(['volumes: [/srv/data:/data, ~/media:/media]', 'volumes: [./data:/data]\nx-berth: {sticky: false}'])(
  '%s is left as it is',
  async (lines) => {
    const { placement, container } = await complete(project(lines));
    expect(placement.projectNodeId).toBeUndefined();
    expect(container.mounts[0]).toMatchObject({ type: 'bind', target: '/data' });
  },
);

const many = Object.fromEntries(Array.from({ length: FILE_LIMITS.entries }, (_, index) => [`conf/${index}`, '']));

test.each([
  ['it is writable', 'volumes: [./conf:/conf]', {}],
  ["it doesn't exist", 'volumes: [./gone:/conf:ro]', {}],
  ['it is larger than the limit of 2', READS, { 'conf/big': Buffer.alloc(FILE_LIMITS.bytes) }],
  ['it has more than the limit of 1000', READS, many],
  ['it is deeper than the limit of 16', READS, { [`conf/${'d/'.repeat(FILE_LIMITS.depth)}f`]: '' }],
])('from a machine that is no node, a bind is refused with the ways out if %s', async (reason, lines, more) => {
  const message = await refused(project(lines, more));
  expect(message).toMatch(/^compose.yaml:4:15: services.web.volumes\[0\]: this machine is no node/);
  expect(message).toContain(reason);
  expect(message).toContain('deploy from the node that is to have it');
});

test('modes are sent, and so is the owner of what not everybody may read', async () => {
  const arrange = (dir) => [chmodSync(join(dir, 'conf/a.txt'), 0o600), chmodSync(join(dir, 'conf/run'), 0o4755)];
  const { contents, dir } = await complete(project(READS, { 'conf/run': '' }), { arrange });
  const { uid, gid } = statSync(dir);
  expect(contents['bind:conf'].slice(1)).toEqual([
    { type: 'file', path: 'a.txt', mode: 0o600, uid, gid, base64: 'YQ==' },
    { type: 'file', path: 'run', mode: 0o755, base64: '' },
  ]);
});

test('links are sent as links, with a warning for those that lead out', async () => {
  const arrange = (dir) => {
    symlinkSync('a.txt', join(dir, 'conf/in'));
    symlinkSync('../../above', join(dir, 'conf/out'));
    symlinkSync('../above', join(dir, 'top'));
  };
  const { contents, warnings } = await complete(project('volumes: [./conf:/conf:ro, ./top:/top:ro]'), { arrange });
  expect(contents['bind:conf'].slice(2)).toEqual([
    { type: 'link', path: 'in', to: 'a.txt' },
    { type: 'link', path: 'out', to: '../../above' },
  ]);
  expect(warnings).toEqual([
    expect.stringMatching(/what they lead to is not sent: "out"$/),
    expect.stringMatching(/top is a link out of the project, and what it leads to is sent$/),
  ]);
});

test('an offline plan only warns', async () => {
  const { placement, warnings } = await complete(project('volumes: [./data:/data]'), { purpose: 'offline-plan' });
  expect(placement.projectNodeId).toBeUndefined();
  expect(warnings).toEqual([expect.stringMatching(/^compose.yaml:4:15: .* pins it to the node/)]);
});
