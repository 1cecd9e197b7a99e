// Written scenarios for a move that is asked for while an update adds a volume. The seed decides only the delays.
import { expect, test } from 'vitest';
import { run } from '../../../scripts/sim/run.ts';

const up = (place) => ({ type: 'up', project: { stack: 'a', place, data: 'data', revision: 0, replicas: 1 } });

test.for([
  { type: 'move', stack: 'a', index: 0, to: 0 },
  { type: 'empty', host: 'n1' },
])('"$type" during an update leaves no volume of the service behind', async (command) => {
  // Without rsync, a move stops the service at once.
  const host = (name) => ({ name, labels: {}, isOld: false, memoryGib: 8, gpus: 0, lacksRsync: true });
  for (const afterMs of [50, 100, 200, 800]) {
    const operations = [
      { type: 'availability', host: 'n2', availability: 'pause', afterMs: 1500 },
      { ...up('volume'), afterMs: 500 },
      { type: 'availability', host: 'n2', availability: 'active', afterMs: 500 },
      { ...up('two-volumes'), afterMs: 8000 },
      { ...command, afterMs },
      { type: 'availability', host: 'n1', availability: 'active', afterMs: 20_000 },
    ];
    for (const seed of [1, 2, 3]) {
      const { violation } = await run({
        family: 'data',
        seed,
        hasFstab: true,
        hosts: ['n1', 'n2'].map(host),
        operations,
      });
      expect(violation, `seed ${seed}, after ${afterMs} ms`).toBeUndefined();
    }
  }
});
