import { cpSync } from 'node:fs';
import { Readable } from 'node:stream';
import { afterEach, expect, test } from 'vitest';
import { DockerClient } from '../../../../agent/docker/client.ts';
import { Copies } from '../../../../agent/hooks/volumes/copies.ts';

import { folderState } from '../../../../agent/util/saved-state.ts';
import { systemClock } from '../../../../shared/util/clock.ts';
import { quiet, tempDir } from '../../../manager/running.ts';
import { BOX_1, lab, resetLab } from '../../../support/lab.ts';

const COPY = { volume: 'data', copyId: 'move' };
const REFUSAL = 'a container may have written to its copy of data';

/** An agent's part in moves, with that data directory. */
async function agentIn(folder = tempDir()) {
  const { signal } = new AbortController();
  const api = new DockerClient({ socketPath: lab.socket('n1'), host: undefined }, systemClock, signal);
  const copies = await Copies.open({
    owner: { clusterId: 'cluster', nodeName: 'n1' },
    state: folderState(folder),
    log: quiet,
    docker: () => api,
    manager: () => ({ open: async () => Readable.from([Buffer.alloc(1024)]) }),
  });
  const ask = (name, more = {}) =>
    copies
      .handlers()
      .find((handler) => handler.name === `volumes.${name}`)
      .answer({ ...COPY, method: 'engine', transfer: 'transfer', labels: {}, ...more }, signal);
  const marks = async () => Object.fromEntries(await copies.marksOf(await api.listVolumes()));
  return { copies, ask, marks, folder };
}

const onData = (...args) => lab.docker('n1', 'run', '--network', 'none', '-v', 'data:/data', ...args);

afterEach(async () => {
  await resetLab();
  await lab.docker('n1', 'image', 'prune', '-af', '--filter', 'label=berth.marked-volume');
});

test('a finished copy is neither discarded nor overwritten, whatever the data directory says', async () => {
  const agent = await agentIn();
  await agent.ask('receive');
  const older = tempDir();
  cpSync(agent.folder, older, { recursive: true });
  await agent.ask('seal');
  await onData('--rm', BOX_1, 'touch', '/data/written');
  for (const { ask, copies } of [agent, await agentIn(older), await agentIn()]) {
    await expect(ask('discard')).rejects.toThrow(REFUSAL);
    await expect(ask('receive')).rejects.toThrow(REFUSAL);
    await expect(ask('receive', { copyId: 'another' })).rejects.toThrow('it has another volume named data');
    await copies.discardAll();
    await copies.guard(['data']);
  }
  expect(await onData('--rm', BOX_1, 'ls', '/data')).toContain('written');
});

test('an unfinished copy is known after a wipe, and is discarded unless a container has it', async () => {
  await (await agentIn()).ask('receive');
  const { ask, copies, marks } = await agentIn();
  await expect(copies.guard(['data'])).rejects.toThrow('unfinished copy');
  await copies.discardAll();
  expect(await marks()).toEqual({});

  await ask('receive');
  await onData('--name', 'theirs', BOX_1, 'touch', '/data/written');
  await expect(ask('discard')).rejects.toThrow(REFUSAL);
  await lab.docker('n1', 'rm', 'theirs');
  await expect(ask('discard')).rejects.toThrow(REFUSAL);
});

test("no task starts on a move's original, after a wipe or a prune, until it is gone back to or removed", async () => {
  await lab.docker('n1', 'volume', 'create', 'data');
  const { copies, marks } = await agentIn();
  const mark = { role: 'original', peer: 'n2', atMs: 2 };
  await copies.mark({ volume: 'data', mark });
  await copies.mark({ volume: 'data', mark: { role: 'live', atMs: 1 } });
  expect(await (await agentIn()).marks()).toEqual({ data: mark });
  await lab.docker('n1', 'image', 'prune', '-af', '--filter', 'label=berth.marked-volume');
  await expect(copies.guard(['data'])).rejects.toThrow('"berth volume move data n1 --use-original"');
  await copies.mark({ volume: 'data', mark: { role: 'live', atMs: 3 } });
  await copies.guard(['data']);

  await copies.mark({ volume: 'data', mark: { ...mark, atMs: 4 } });
  await lab.docker('n1', 'volume', 'rm', 'data');
  await lab.docker('n1', 'volume', 'create', '--label', 'berth.copy=later', 'data');
  await copies.guard(['data']);
  expect(await marks()).toEqual({ data: undefined });
});
