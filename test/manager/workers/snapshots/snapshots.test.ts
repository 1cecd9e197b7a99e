import { existsSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { restoreFromRepository } from '../../../../manager/index.ts';
import { ImageFolder } from '../../../../manager/workers/images/folder.ts';
import { managerFolder } from '../../../../shared/util/data-dir.ts';
import { eventually } from '../../../support/eventually.ts';
import { clusterWithSecrets } from '../../api/support.ts';
import { runManager, tempDir } from '../../running.ts';
import { LACKS_RESTIC } from './support.ts';

test("the schedule saves the cluster's state and images, which load from where the repository is by then", async ({
  skip,
}) => {
  skip(LACKS_RESTIC, 'restic is not installed');
  const { manager, image, trail } = await clusterWithSecrets();
  const { admin } = manager;
  const [first, moved, dataDir] = [join(tempDir(), 'repository'), join(tempDir(), 'moved'), tempDir()];
  const access = { repository: first, password: 'correct horse', environment: {} };
  await expect(admin.call('PUT', '/v1/snapshots/setup', { ...access, schedule: 'nightly' })).rejects.toThrow(
    'not a schedule',
  );
  expect(existsSync(first)).toBe(false);
  await admin.call('PUT', '/v1/snapshots/setup', { ...access, schedule: '* * * * * *' });
  await eventually(async () => (await admin.call('GET', '/v1/snapshots')).snapshots.length > 0, { intervalMs: 1000 });
  await admin.call('PUT', '/v1/snapshots/setup', { schedule: '@yearly' });
  const runToEnd = async () => {
    const { id } = await admin.call('POST', '/v1/snapshots', {});
    return eventually(async () => {
      const run = await admin.call('GET', `/v1/snapshot-runs/${id}`);
      return run.state !== 'running' && run;
    });
  };
  expect(await runToEnd()).toMatchObject({ state: 'done', warnings: [] });

  // As when a share is not mounted.
  renameSync(first, moved);
  expect(await runToEnd()).toMatchObject({ state: 'failed', errors: [expect.stringContaining('nothing was saved')] });
  expect(existsSync(first)).toBe(false);
  expect(JSON.stringify(await trail())).not.toContain('horse');

  expect(await restoreFromRepository({ ...access, repository: moved }, {}, dataDir)).toMatchObject({
    nodes: 3,
    services: 3,
  });
  const imageIn = async (folder) => buffer(await new ImageFolder(managerFolder(folder)).read(image.id, 0));
  expect(await imageIn(dataDir)).toEqual(await imageIn(manager.dataDir));
  const next = await runManager({ dataDir });
  expect(await next.admin.call('GET', '/v1/snapshots')).toMatchObject({ setup: { repository: moved }, error: null });
}, 120_000);
