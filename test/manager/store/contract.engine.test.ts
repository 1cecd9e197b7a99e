import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { openLmdb } from '../../../manager/store/lmdb.ts';
import { connectTo, leadOn, sharedEtcd } from '../../support/etcd.ts';
import { tempDir } from '../running.ts';

const etcd = sharedEtcd();

/** For each backend, a function that opens the same store each time it is called. */
const PLACES = {
  LMDB() {
    const path = join(tempDir(), 'state.mdb');
    return async () => openLmdb(path);
  },
  etcd() {
    const connection = connectTo(etcd.options({ leaderTimeoutMs: 30_000 }));
    return () => leadOn(connection);
  },
};

const read = async (store, prefix = '') => [...(await store.range(prefix))].map(({ key, value }) => [key, value]);
const writes = (pairs) => pairs.map(([key, value]) => ({ key, value }));

describe.each(Object.keys(PLACES))('%s', (name) => {
  async function expectAfterReopening(open, store, pairs) {
    expect(await read(store)).toEqual(pairs);
    await store.close();
    const again = await open();
    expect(await read(again)).toEqual(pairs);
    await again.close();
  }

  test('a range has the keys with its prefix, in order, whatever text they hold', async () => {
    const store = await PLACES[name]()();
    await store.commit(
      writes([
        ['task/b', 'zwölf 🚢'],
        ['task/a', ''],
        ['tasks/c', '3'],
        ['tas', '4'],
        ['task/a/é', '\0'],
      ]),
    );
    expect(await read(store, 'task/')).toEqual([
      ['task/a', ''],
      ['task/a/é', '\0'],
      ['task/b', 'zwölf 🚢'],
    ]);
    expect(await read(store, 'none/')).toEqual([]);
    await store.close();
  });

  test('a batch of 10,000 writes is there whole, and so is its removal', async () => {
    const open = PLACES[name]();
    const pairs = Array.from({ length: 10_000 }, (_, index) => [`task/${10_000 + index}`, 'x'.repeat(300)]);
    const store = await open();
    await store.commit(writes(pairs));
    await expectAfterReopening(open, store, pairs);
    const next = await open();
    await next.commit(writes(pairs.slice(1).map(([key]) => [key, undefined])));
    await expectAfterReopening(open, next, pairs.slice(0, 1));
  });

  test('a record of megabytes can grow, shrink and go, also under another opening', async () => {
    const open = PLACES[name]();
    for (const characters of [1_500_000, 200_000, 700_000, 1, undefined]) {
      const value = characters && '€'.repeat(characters);
      const store = await open();
      await store.commit(
        writes([
          ['spec/a', value],
          ['spec/b', 'b'],
        ]),
      );
      const found = await read(store);
      expect(found.map(([key, text]) => [key, text === 'b' || text === value])).toEqual(
        [
          ['spec/a', true],
          ['spec/b', true],
        ].slice(value ? 0 : 1),
      );
      await store.close();
    }
  });

  test('any run of batches leaves what a map would hold', async () => {
    const write = fc.tuple(
      fc.nat(400).map((number) => `k/${number}`),
      fc.option(fc.string(), { nil: undefined }),
    );
    const batches = fc.sample(fc.array(write, { maxLength: 300, size: 'max' }), { seed: 7, numRuns: 25 });
    const open = PLACES[name]();
    const [store, model] = [await open(), new Map()];
    for (const batch of batches) {
      await store.commit(writes(batch));
      for (const [key, value] of batch) model.set(key, value);
    }
    const expected = [...model].filter(([, value]) => value !== undefined).sort(([a], [b]) => (a < b ? -1 : 1));
    await expectAfterReopening(open, store, expected);
  });
});
