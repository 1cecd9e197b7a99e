import { mkdirSync } from 'node:fs';
import { expect, test } from 'vitest';
import { folderState } from '../../../agent/saved-state.ts';
import { PathLooker } from '../../../agent/volumes/paths.ts';
import { Sightings } from '../../../agent/volumes/sightings.ts';
import { systemClock } from '../../../shared/clock.ts';
import { quiet, tempDir } from '../../manager/running.ts';

test("an agent that has taken a node's place starts nothing without the data that the earlier one had", async () => {
  const source = `${tempDir()}/db`;
  const context = { state: folderState(tempDir()), log: quiet, owner: { nodeName: 'n1' } };
  const sightings = await Sightings.open(context, new PathLooker(systemClock));
  const guard = (wasSeen) =>
    sightings.guard({
      container: { mounts: [{ type: 'bind', source, target: '/db' }] },
      pinned: [{ target: '/db', name: source, pin: 'first', wasSeen }],
    });
  await expect(guard(undefined)).resolves.toBeUndefined();
  await expect(guard(true)).rejects.toThrow(`${source} is gone`);
  mkdirSync(source);
  await expect(guard(true)).resolves.toBeUndefined();
});
