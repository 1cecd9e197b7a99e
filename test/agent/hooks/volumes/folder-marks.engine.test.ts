import { mkdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, expect, test } from 'vitest';
import { DockerClient } from '../../../../agent/docker/client.ts';
import { hostDisk } from '../../../../agent/hooks/volumes/disk.ts';
import { FolderMarks } from '../../../../agent/hooks/volumes/staging/folder-marks.ts';
import { folderState } from '../../../../agent/util/saved-state.ts';
import { systemClock } from '../../../../shared/util/clock.ts';
import { tempDir } from '../../../manager/running.ts';
import { lab } from '../../../support/lab.ts';

/** The marks of an agent with a new data directory. */
function newAgent(hostVolumes = {}) {
  const { signal } = new AbortController();
  const api = new DockerClient({ socketPath: lab.socket('n1'), host: undefined }, systemClock, signal);
  const context = {
    owner: { clusterId: 'cluster', nodeName: 'n1' },
    state: folderState(tempDir()),
    docker: () => api,
    config: () => ({ host_volumes: hostVolumes }),
  };
  return FolderMarks.open({ context, disk: hostDisk(systemClock) });
}

function fill(path) {
  mkdirSync(path);
  writeFileSync(join(path, 'rows'), '1');
}

const prune = () => lab.docker('n1', 'image', 'prune', '-af', '--filter', 'label=berth.marked-folder');

afterEach(prune);

test("no task starts on a moved folder's original, after a wipe or a prune, until another folder takes its place", async () => {
  const path = join(tempDir(), `ann's "db" $HOME=é`);
  const task = {
    pinned: [{ target: '/data' }],
    container: { mounts: [{ type: 'bind', source: path, target: '/data' }] },
  };
  const mark = { role: 'original', peer: 'n2', atMs: 2 };
  fill(path);
  const first = await newAgent();
  await first.set(path, mark);
  await first.set(path, { role: 'live', atMs: 1 });

  const wiped = await newAgent({ db: { path } });
  expect(await wiped.list([path, '/elsewhere'])).toEqual([path, 'host-volume:db'].map((name) => ({ name, mark })));
  await expect(wiped.guard(task)).rejects.toThrow('which went to n2');
  await prune();
  await expect(first.guard(task)).rejects.toThrow('which went to n2');

  rmSync(join(path, 'rows'));
  expect(await first.list([path])).toEqual([{ name: path, mark, isEmpty: true }]);
  await expect(first.guard(task)).rejects.toThrow('which went to n2');

  renameSync(path, `${path}.old`);
  expect(await first.list([path])).toEqual([{ name: path, mark, isGone: true }]);
  fill(path);
  expect(await first.list([path])).toEqual([{ name: path, mark, isGone: true }]);
  await first.guard(task);
});
