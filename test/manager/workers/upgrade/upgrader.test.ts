import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { MAX_PACKAGE_BYTES } from '../../../../manager/workers/upgrade/upgrader.ts';
import { InputError } from '../../../../shared/util/errors.ts';
import { VERSION } from '../../../../shared/util/version.ts';
import { untilPasses } from '../../../support/eventually.ts';
import { NEXT, smallPackage } from '../../../support/packages.ts';
import { runManager } from '../../running.ts';

test('a file that is no later version of Berth is refused with the cause, and changes nothing', async () => {
  const { admin, dataDir } = await runManager();
  const good = smallPackage({ version: NEXT });
  const cases = [
    [Buffer.from('services: {}'), 'not a package of Berth'],
    [Buffer.alloc(0), 'not a package of Berth'],
    [gzipSync('no tar'.repeat(200)), 'not a package of Berth'],
    [good.subarray(0, -20), 'unexpected end of file'],
    [smallPackage({ name: 'left-pad' }), 'its package.json has another name'],
    [smallPackage({ version: '../9' }), 'its package.json has no version'],
    [smallPackage({ version: NEXT }, null), 'it lacks dist/cli/main.js, so it was not built'],
    [smallPackage({ version: '0.6.0' }), `it is Berth 0.6.0, and the manager has ${VERSION}`],
    [smallPackage(), `the manager runs another build of ${VERSION}`],
    [smallPackage({ version: NEXT }, 'throw new TypeError("planted")'), 'does not start: TypeError: planted'],
    [smallPackage({ version: NEXT, engines: { node: '>=999' } }), 'needs Node >=999, and this machine has'],
    [Buffer.alloc(MAX_PACKAGE_BYTES + 1), 'it has more than 64 MiB'],
  ];
  for (const [bytes, cause] of cases) {
    const error = await admin.open('PUT', '/v1/upgrade', Readable.from(bytes)).catch((thrown) => thrown);
    expect(error, cause).toBeInstanceOf(InputError);
    expect(error.message).toContain(cause);
  }
  expect(readdirSync(join(dataDir, 'program'))).toEqual([]);
  expect(readdirSync(join(dataDir, 'manager'))).not.toContain('before-upgrade.backup');
  expect(await admin.call('GET', '/v1/upgrade')).toMatchObject({ version: VERSION, state: 'done', backup: null });
}, 120_000);

test('agents are asked one at a time, those that are too old never, and a failure stops the rest until the next run', async () => {
  const manager = await runManager({ nodeTimeoutMs: 60_000 });
  // A prerelease is behind its release, and has that release's abilities.
  const version = `${VERSION}-rc.1`;
  const results = { a: { state: 'working' }, b: { state: 'failed', reason: 'no room' }, c: { state: 'done' } };
  const agents = { old: await manager.connect(await manager.join('old'), { version: '0.6.0' }) };
  for (const [name, result] of Object.entries(results))
    agents[name] = await manager.connect(await manager.join(name), { version, results: { 'upgrade.advance': result } });
  const asked = () =>
    Object.keys(agents).filter((name) => agents[name].messages.some((each) => each.name === 'upgrade.advance'));
  const reaches = (state, members) =>
    untilPasses(async () => {
      const view = await manager.admin.call('GET', '/v1/upgrade');
      expect([view.state, ...view.members.slice(1).map((member) => member.state)]).toEqual([state, ...members]);
      return view;
    });

  await manager.admin.call('POST', '/v1/upgrade');
  await reaches('running', ['upgrading', 'waiting', 'waiting', 'too-old']);
  await untilPasses(() => expect(asked()).toEqual(['a']));

  results.a.state = 'done';
  // These agents answer "done" and keep their version, as one does that is then put back by hand.
  const { error } = await reaches('stopped', ['behind', 'failed', 'waiting', 'too-old']);
  expect(error).toBe(`the upgrade to ${VERSION} stopped at the agent on b: no room`);
  expect(asked()).toEqual(['a', 'b']);

  results.b.state = 'done';
  await manager.admin.call('POST', '/v1/upgrade');
  await reaches('done', ['behind', 'behind', 'behind', 'too-old']);
  expect(asked()).toEqual(['a', 'b', 'c']);
});
