import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { expect, test } from 'vitest';
import { Transfers } from '../../../../manager/workers/volumes/transfers.ts';
import { clientOf, runManager } from '../../running.ts';

test('each end of a transfer is for one node, once, and until it is given up', async () => {
  const transfers = new Transfers();
  const ended = new AbortController();
  let count = 0;
  const begin = () => transfers.begin({ sender: 'a', receiver: 'b' }, ended.signal, (bytes) => (count += bytes));
  const [id, other] = [begin(), begin()];
  expect(() => transfers.take(id, 'receiver', 'a')).toThrow('not the receiver');
  expect(() => transfers.take(id, 'sender', 'c')).toThrow('not the sender');
  await pipeline(Readable.from(['data']), transfers.take(id, 'sender', 'a'));
  expect([await text(transfers.take(id, 'receiver', 'b')), count]).toEqual(['data', 4]);
  expect(() => transfers.take(id, 'receiver', 'b')).toThrow('not the receiver');
  ended.abort();
  expect(() => transfers.take(other, 'sender', 'a')).toThrow('not the sender');
});

test("a volume's bytes are not for a user's token, nor for a node that has no part in a move", async () => {
  const manager = await runManager();
  const node = clientOf({ ...manager.credential, secret: (await manager.join('n1')).secret });
  await expect(manager.admin.call('GET', '/v1/node/volume-transfers/x')).rejects.toMatchObject({
    code: 'unauthorized',
  });
  await expect(node.call('GET', '/v1/node/volume-transfers/x')).rejects.toMatchObject({ code: 'forbidden' });
});
