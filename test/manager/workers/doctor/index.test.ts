import { expect, onTestFinished, test, vi } from 'vitest';
import { partsOf } from '../../api/support.ts';
import { keepHeard } from '../../api/wire.ts';
import { NO_VOLUMES, runManager } from '../../running.ts';
import { service, stackOf, volume } from '../../world.ts';

test('many nodes are checked at once, with no warning of a leak in the log', async () => {
  const warnings = [];
  const note = ({ name }) => warnings.push(name);
  process.on('warning', note);
  onTestFinished(() => void process.off('warning', note));
  const manager = await runManager({ nodeTimeoutMs: 60_000 });
  const agents = [];
  while (agents.length < 12) {
    agents.push(await manager.connect(await manager.join(`n${agents.length}`)));
    keepHeard(agents.at(-1));
  }

  const diagnosis = manager.admin.call('POST', '/v1/doctor');
  const calls = await Promise.all(agents.map((agent) => agent.next(({ name }) => name === 'doctor.clock')));
  for (const [index, { stream }] of calls.entries()) agents[index].send({ type: 'end', stream, error: 'no clock' });
  expect((await diagnosis).findings.filter(({ problem }) => problem?.endsWith('no clock'))).toHaveLength(12);
  expect(warnings).not.toContain('MaxListenersExceededWarning');
});

test('a missing rsync or restic is a problem only once a standby or snapshots need it', async () => {
  const manager = await runManager({ nodeTimeoutMs: 60_000, lookUpImages: false });
  const results = {
    ...NO_VOLUMES,
    'doctor.clock': 0,
    'doctor.host': [],
    'staging.measure': { obstacle: 'rsync is not installed', sources: [] },
  };
  keepHeard(await manager.connect(await manager.join('n1'), { results }));
  const findingsWith = async (own) => {
    await manager.admin.call('PUT', '/v1/stacks/demo', stackOf({ db: service({ mounts: [volume('data')], own }) }));
    return (await manager.admin.call('POST', '/v1/doctor')).findings.filter(({ name }) =>
      ['copies', 'restic'].includes(name),
    );
  };
  expect(await findingsWith({})).toEqual([]);
  expect(await findingsWith({ standby: {} })).toMatchObject([
    {
      node: 'n1',
      problem: "rsync is not installed, so it can't copy data for the standby of demo_db",
      remedy: expect.stringContaining('apt install rsync'),
    },
  ]);

  const { loop } = await partsOf(manager);
  const settings = {
    repository: '/none',
    repositoryId: 'r',
    sealedAccess: '',
    schedule: '0 0 29 2 *',
    timezone: 'UTC',
  };
  await loop.submit(({ state }) => {
    state.snapshots.tables.snapshotSettings.put(settings);
    for (const pin of [...state.pins.tables.pin.values()]) state.pins.tables.pin.put({ ...pin, unprovenBy: undefined });
  });
  vi.stubEnv('PATH', '/nowhere');
  onTestFinished(() => void vi.unstubAllEnvs());
  expect((await findingsWith({})).map(({ problem }) => problem)).toEqual([
    "the manager's host has no working restic, so no snapshot is taken",
    "rsync is not installed, so it can't copy data for the snapshots of demo_db",
  ]);
});
