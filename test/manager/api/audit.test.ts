import { expect, test } from 'vitest';
import { localTokenOf } from '../../../manager/api/auth.ts';
import { actorOf } from '../../../manager/core/commands/tokens.ts';
import { Random } from '../../../manager/core/state/random.ts';
import { State } from '../../../manager/core/state/state.ts';
import { MAX_AUDIT_ENTRIES, MAX_EVENTS, Transaction } from '../../../manager/core/state/transaction.ts';
import { berth, isolate } from '../../cli/support.ts';
import { clientOf, runManager } from '../running.ts';
import { service, stackOf } from '../world.ts';

async function read(client, path = '/v1/audit') {
  const entries = [];
  for await (const entry of client.lines(path)) entries.push(entry);
  return entries;
}

test('only later changes push a change out of the trail, and one that is undone leaves no gap', () => {
  const state = new State();
  const tx = new Transaction(state, 0, new Random('1'));
  const emit = (count, actor) => Array.from({ length: count }, () => tx.emit({ type: 't', message: 'm', actor }));
  emit(1, 'ann');
  emit(MAX_EVENTS + MAX_AUDIT_ENTRIES);
  const mark = state.journal.length;
  emit(MAX_AUDIT_ENTRIES, 'bob');
  expect([state.audit.size, state.audit.get('1')]).toEqual([MAX_AUDIT_ENTRIES, undefined]);
  state.rollBack(mark);
  emit(1, 'cy');
  expect([...state.audit.values()]).toMatchObject([
    { sequence: 1, actor: 'ann' },
    { sequence: 2, actor: 'cy' },
  ]);
});

test('the trail outlasts a restart, is read in order across pages, and is what "events --audit" prints', async () => {
  const dataDir = isolate();
  const first = await runManager({ dataDir });
  const services = Array.from({ length: 250 }, (_, index) => [`s${index}`, service({ replicas: 0 })]);
  await first.admin.call('PUT', '/v1/stacks/demo', stackOf(Object.fromEntries(services)));
  await first.stop();
  const { admin, token } = await runManager({ dataDir });
  await token('read', { name: 'rita' });
  const sequences = async (query) => (await read(admin, `/v1/audit?${query}`)).map(({ sequence }) => sequence);
  expect(await sequences('')).toEqual(Array.from({ length: 251 }, (_, index) => index + 1));
  expect([await sequences('after=249'), await sequences('limit=0')]).toEqual([[250, 251], []]);
  const { stdout } = await berth('events', '--audit', '-n', '2', '--json');
  expect(stdout.trim().split('\n').map(JSON.parse)).toMatchObject([
    { type: 'service.created', actor: 'local' },
    { type: 'token.created', actor: 'local' },
  ]);
});

test('a name that is used again, or that is one of the manager, is told apart', async () => {
  const { admin, token } = await runManager();
  for (const name of ['one', 'two', 'three']) {
    await clientOf(await token('admin', { name: 'ci' })).call('POST', '/v1/networks', { name });
    await admin.call('DELETE', '/v1/tokens/ci');
  }
  const trail = await read(admin);
  const actors = trail.filter(({ type }) => type === 'network.created').map(({ actor }) => actor);
  expect([actors[0], new Set(actors).size]).toEqual(['ci', 3]);
  expect(trail.at(-1).message).toBe(`the admin token ${actors[2]} was revoked`);
  for (const name of ['local', 'local@nas', 'manager', 'unknown'])
    await expect(token('admin', { name })).rejects.toThrow('choose another');
  expect(actorOf({ id: 'abcdef12', name: 'local' })).toBe('local#abcdef');
  expect(actorOf(localTokenOf({ id: 'a', secretHash: 'b' }, '10.0.0.2:7373'))).toBe('local@10.0.0.2:7373');
});

test('a deploy that changes only a login is on record, and one that changes nothing is not', async () => {
  const { admin } = await runManager();
  const stack = stackOf({ web: service({ image: 'registry.invalid/app:1', replicas: 0 }) });
  for (const password of ['first', 'first', 'second'])
    await admin.call('PUT', '/v1/stacks/demo', {
      ...stack,
      logins: { 'registry.invalid': { username: 'u', password } },
    });
  expect((await read(admin)).map(({ type }) => type)).toEqual(['login.set', 'service.created', 'login.set']);
});
