import { randomBytes } from 'node:crypto';
import { expect, test } from 'vitest';
import { sealTree, Vault } from '../../../manager/workers/secrets/vault.ts';
import { FILE_LIMITS, treeOf } from '../../../shared/model/secrets.ts';
import { clientOf, runManager } from '../running.ts';
import { service, stackOf } from '../world.ts';

const KEY = { kind: 'secret', name: 'key', target: '/run/secrets/key' };
const tree = (text) => treeOf(Buffer.from(text));
const base64 = (text) => Buffer.from(text).toString('base64');
const stack = (files, contents, more = {}) => ({
  ...stackOf({ web: service({ files, networkMode: 'none', ...more }) }),
  contents,
});

/** A manager with one node, which is given the stack's task. */
async function deployed(body, options) {
  const manager = await runManager(options);
  const node = await manager.join('n1');
  const agent = await manager.connect(node);
  await manager.admin.call('PUT', '/v1/stacks/demo', body);
  const [{ id }] = await manager.admin.call('GET', '/v1/tasks');
  const fetchAs = ({ secret }, index = 0) =>
    clientOf({ ...manager.credential, secret }).call('GET', `/v1/node/tasks/${id}/files/${index}`);
  return { manager, node, agent, id, fetchAs };
}

test('a content goes only to the node of a live task that needs it, and not in its assignment', async () => {
  const { manager, node, agent, id, fetchAs } = await deployed(stack([KEY], { 'secret:key': tree('hunter2-hunter2') }));
  expect(await fetchAs(node)).toEqual(tree('hunter2-hunter2'));
  await agent.next((message) => JSON.stringify(message).includes(id));
  expect(JSON.stringify(agent.messages)).not.toMatch(new RegExp(`hunter2|${base64('hunter2-hunter2')}`));
  await expect(fetchAs(node, 1)).rejects.toMatchObject({ code: 'forbidden' });
  await expect(fetchAs(await manager.join('n2'))).rejects.toThrow('n2 has no live task that needs this');
  await expect(fetchAs(manager.credential)).rejects.toMatchObject({ code: 'unauthorized' });
  await manager.admin.call('DELETE', '/v1/stacks/demo');
  await expect(fetchAs(node)).rejects.toMatchObject({ code: 'forbidden' });
});

test('the largest content is stored in small records, and is whole after a restart', async () => {
  const large = treeOf(randomBytes(FILE_LIMITS.bytes));
  for (const piece of sealTree(new Vault('key'), large).pieces)
    expect(JSON.stringify(piece).length).toBeLessThan(300_000);
  const { manager, node, id } = await deployed(stack([KEY], { 'secret:key': large }));
  await manager.stop();
  const { credential } = await runManager({ dataDir: manager.dataDir });
  const [{ base64: fetched }] = await clientOf({ ...credential, secret: node.secret }).call(
    'GET',
    `/v1/node/tasks/${id}/files/0`,
  );
  expect(fetched === large[0].base64).toBe(true);
});

test('a template quotes what its task is given, and nothing else', async () => {
  const template = (name) => ({ kind: 'config', name, target: `/${name}`, template: true });
  const contents = {
    'secret:key': tree('x'.repeat(3)),
    'secret:other': tree('y'),
    'config:good': tree(
      '{{ secret "key" }} {{ env "A" }} {{.Node.Hostname}} {{.Service.Name}}.{{.Task.Slot}} {{ .Theirs }}',
    ),
    'config:bad': tree('{{ secret "other" }}'),
    'config:bomb': tree('{{config "bomb"}}'.repeat(1000)),
  };
  const files = [template('good'), template('bad'), template('bomb'), KEY];
  const { node, fetchAs } = await deployed(stack(files, contents, { environment: { A: 'é' } }));
  expect(await fetchAs(node, 0)).toEqual(tree('xxx é n1 demo_web.1 {{ .Theirs }}'));
  await expect(fetchAs(node, 1)).rejects.toThrow('the config bad quotes the secret other, and the service is given no');
  await expect(fetchAs(node, 2)).rejects.toThrow('the config bomb expands to more than');
});

test('an external secret must exist, has versions, and stays while it is used', async () => {
  const { admin, token } = await runManager();
  const body = stack([{ ...KEY, external: true }]);
  const deploy = () => admin.call('PUT', '/v1/stacks/demo', body);
  const create = (text, kind = 'secret') => admin.call('PUT', `/v1/${kind}s/key`, { base64: base64(text) });
  await expect(deploy()).rejects.toThrow('demo_web: there is no secret key ("berth secret create key FILE" makes it)');
  await create('one', 'config');
  await expect(deploy()).rejects.toThrow('only a config of that name');
  expect(await create('one')).toMatchObject({ action: 'create', usedBy: [] });
  await deploy();
  expect(await create('one')).toMatchObject({ action: 'unchanged', outdated: [] });
  expect(await create('two')).toMatchObject({ action: 'update', outdated: ['demo_web'] });
  expect((await admin.call('POST', '/v1/plan', body)).services[0].changes).toEqual([{ field: 'secrets.key' }]);
  await deploy();

  const reader = clientOf(await token('read'));
  expect(await reader.call('GET', '/v1/secrets')).toMatchObject([{ name: 'key', usedBy: ['demo_web'], outdated: [] }]);
  await expect(reader.call('DELETE', '/v1/secrets/key')).rejects.toMatchObject({ code: 'forbidden' });
  await expect(admin.call('DELETE', '/v1/secrets/key')).rejects.toThrow('the secret key is used by demo_web');
  await admin.call('DELETE', '/v1/stacks/demo');
  await admin.call('DELETE', '/v1/secrets/key');
  expect(await admin.call('GET', '/v1/secrets')).toEqual([]);
});

const folder = { type: 'folder', path: '' };
const file = (path) => ({ type: 'file', path, base64: '' });

test.each([
  ['is missing', undefined],
  ['leads upwards', [folder, file('../a')]],
  ['leads through a link', [folder, { type: 'link', path: 'a', to: 'b' }, file('a/c')]],
  ['has one path twice', [folder, file('a'), file('a')]],
  ['is a link', [{ type: 'link', path: '', to: 'b' }]],
])('a content that %s is refused', async (_, entries) => {
  const { admin } = await runManager();
  await expect(admin.call('PUT', '/v1/stacks/demo', stack([KEY], { 'secret:key': entries }))).rejects.toThrow(
    /contents/,
  );
  expect(await admin.call('GET', '/v1/services')).toEqual([]);
});

test("a node whose agent can't be asked is this machine only if both name and address are its", async () => {
  const manager = await runManager();
  await manager.connect(await manager.join('n1'), { version: '0.3.0' });
  const whereabouts = { system: 's', directory: '/app', inode: '1:2' };
  const locate = async (hostname, address) =>
    (await manager.admin.call('POST', '/v1/locate', { stack: 'demo', hostname, addresses: [address], whereabouts }))
      .node;
  expect(await locate('n1', '127.0.0.1')).toMatchObject({ name: 'n1' });
  expect([await locate('laptop', '127.0.0.1'), await locate('n1', '10.0.0.9')]).toEqual([null, null]);
});
