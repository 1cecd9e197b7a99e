import { expect, onTestFinished, test, vi } from 'vitest';
import { ManagerApi } from '../../../shared/client/api.ts';
import { berth, isolate } from '../support.ts';

/** Runs `volume move --use-original` with a manager that takes these volumes back to n1. */
function goBack(volumes: string[], ...flags: string[]) {
  isolate();
  const move = { id: 'm', kind: 'move', volumes, from: 'n2', to: 'n1', services: [], state: 'moved' };
  const answer = { ...move, copiedBytes: 0, reason: null, warnings: [] };
  const call = vi.spyOn(ManagerApi.prototype, 'call').mockResolvedValue(answer);
  onTestFinished(() => call.mockRestore());
  return berth('volume', 'move', 'data', 'n1', '--use-original', ...flags);
}

test.each([
  [['data'], 'Went back to the original of data on n1.'],
  [['data', 'wal'], 'Went back to the originals of data, wal on n1.'],
])('--use-original says that it has finished with %j', async (volumes, line) => {
  const { code, stdout } = await goBack(volumes);
  expect([code, stdout.trimEnd().split('\n').at(-1)]).toEqual([0, line]);
});

test('--use-original prints only its result with --json', async () => {
  expect(JSON.parse((await goBack(['data'], '--json')).stdout)).toMatchObject({ state: 'moved', outcome: 'converged' });
});
