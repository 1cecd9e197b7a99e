import { cpus, release, totalmem } from 'node:os';
import { expect, test, vi } from 'vitest';
import { Fingerprinter, PROBE_TIMEOUT_MS } from '../../../agent/fingerprint/fingerprinter.ts';
import { hostProbes, thisHost } from '../../../agent/fingerprint/probes.ts';
import { cronSchedule } from '../../../agent/fingerprint/schedule.ts';
import { platformProbe } from '../../../agent/fingerprint/system.ts';
import { Fingerprint } from '../../../shared/model/node.ts';
import { eventually } from '../../support/eventually.ts';
import { FakeClock } from '../support/fakes.ts';

const ENGINE = { version: '28.2.2', os: 'linux', arch: 'amd64', labels: { a: 'b' } };

function watch(probes, { hasEngine = true } = {}) {
  const parts = { probes, clock: new FakeClock(), warn: vi.fn(), onChange: vi.fn() };
  const fingerprinter = new Fingerprinter(parts);
  if (hasEngine) fingerprinter.noteEngine({ reachable: true, facts: ENGINE });
  parts.onChange.mockClear();
  return { fingerprinter, ...parts };
}

function pathsOf(value, path = '') {
  if (path === 'networks') return value.map((name) => `networks.${name}`);
  if (path === 'devices') return value.map(({ vendor }) => `devices.${vendor}`);
  if (typeof value !== 'object' || Array.isArray(value)) return [path];
  return Object.entries(value).flatMap(([key, item]) => pathsOf(item, path ? `${path}.${key}` : key));
}

test('the probes describe this machine, the same each time, and each fact is unknown until it is found', async () => {
  const { fingerprinter, onChange } = watch(
    hostProbes(thisHost(), () => ({ reserved: { memory: 0 } })),
    { hasEngine: false },
  );
  const { unknown } = fingerprinter.current();
  await fingerprinter.probe();
  fingerprinter.noteEngine({ reachable: true, facts: { ...ENGINE, runtimes: ['runc'] } });
  const { engine: _, ...found } = JSON.parse(JSON.stringify(Fingerprint.parse(fingerprinter.current())));
  expect(found).toMatchObject({
    cpus: cpus().length,
    memoryBytes: totalmem(),
    attributes: { 'kernel.release': release(), 'disk.total': expect.stringMatching(/^\d+GB$/) },
    devicePaths: expect.arrayContaining(['/dev/null', '/dev/zero']),
  });
  expect(found.devicePaths.filter((path) => /^\/dev\/(pts\/|stdin|tty\d*$)/.test(path))).toEqual([]);
  expect(pathsOf(found).filter((path) => !unknown.some((prefix) => path.startsWith(prefix)))).toEqual([]);
  onChange.mockClear();
  await fingerprinter.probe();
  expect(onChange).not.toHaveBeenCalled();
});

test('a probe that fails keeps what it saw, is named unknown and warned of once, and recovers', async () => {
  const find = vi.fn(async () => ({ cpus: 4 }));
  const { fingerprinter, warn, onChange } = watch({ cpu: { covers: ['cpus'], find } });
  await fingerprinter.probe();
  find.mockRejectedValue(new Error('no such tool'));
  await fingerprinter.probe();
  await fingerprinter.probe();
  expect(fingerprinter.current()).toMatchObject({ cpus: 4, unknown: ['cpus'] });
  expect(warn.mock.calls).toEqual([['the cpu probe failed, so its facts are unknown: no such tool', 'cpu']]);
  find.mockResolvedValue({ cpus: 4 });
  await fingerprinter.probe();
  expect(fingerprinter.current().unknown).toBeUndefined();
  expect(onChange).toHaveBeenCalledTimes(3);
});

test('a probe that hangs holds up no other, is not started twice, and counts again when it answers', async () => {
  const answers = [];
  const find = vi.fn(async () => ({ cpus: 1 }));
  const cheap = { covers: ['memoryBytes'], isCheap: true, find: vi.fn(async () => ({ memoryBytes: 5 })) };
  const { fingerprinter, clock } = watch({ slow: { covers: ['cpus'], find }, cheap });
  await fingerprinter.probe();
  await fingerprinter.probe('cheap');
  expect([find, cheap.find].map(({ mock }) => mock.calls.length)).toEqual([1, 2]);

  find.mockImplementationOnce(() => new Promise((resolve) => answers.push(resolve)));
  cheap.find.mockResolvedValue({ memoryBytes: 6 });
  const probed = fingerprinter.probe();
  await clock.advance(PROBE_TIMEOUT_MS - 1);
  expect(fingerprinter.current()).toMatchObject({ cpus: 1, memoryBytes: 6, unknown: undefined });
  await clock.advance(1);
  await probed;
  await fingerprinter.probe();
  expect(fingerprinter.current()).toMatchObject({ cpus: 1, unknown: ['cpus'] });
  expect(find).toHaveBeenCalledTimes(2);

  find.mockResolvedValue({ cpus: 3 });
  answers[0]({ cpus: 2 });
  await clock.advance();
  expect(fingerprinter.current()).toMatchObject({ cpus: 3, unknown: undefined });
});

test("the engine's facts are unknown until it is seen, and then outlast an outage", () => {
  const { fingerprinter } = watch({}, { hasEngine: false });
  fingerprinter.noteEngine({ reachable: false, error: 'gone' });
  expect(fingerprinter.current()).toMatchObject({
    drivers: { docker: { detected: false, healthy: false } },
    unknown: ['attributes.engine.', 'drivers', 'engineLabels', 'genericResources', 'platform', 'plugins'],
  });
  const plugins = { volume: ['local'], network: ['host', 'bridge'], log: [] };
  fingerprinter.noteEngine({ reachable: true, facts: { ...ENGINE, plugins, runtimes: ['runsc'], mirrors: ['m'] } });
  fingerprinter.noteEngine({ reachable: false, error: 'gone' });
  expect(fingerprinter.current()).toMatchObject({
    engine: { reachable: false, mirrors: ['m'] },
    engineLabels: { a: 'b' },
    drivers: { docker: { detected: true, healthy: false }, runsc: { detected: true } },
    plugins: { network: ['bridge', 'host'] },
    unknown: undefined,
  });
});

test("the engine's generic resources count too, unless the config file has their kind", async () => {
  const config = { generic_resources: { ssd: ['x', 'y'], fpga: 1 } };
  const { fingerprinter } = watch({ generic: hostProbes(thisHost(), () => config)['generic-resources'] });
  await fingerprinter.probe();
  const genericResources = { ssd: 5, fpga: ['a', 'b'], tape: ['t', 't'], licence: 3 };
  fingerprinter.noteEngine({ reachable: true, facts: { ...ENGINE, genericResources } });
  const found = fingerprinter.current();
  expect(found.genericResources).toEqual({ ssd: 2, fpga: 1, tape: 1, licence: 3 });
  expect(found.namedResources).toEqual({ ssd: ['x', 'y'], tape: ['t'] });
});

test.each([
  ['aarch64', 'arm64', { arch: 'arm64', variant: 'v8' }],
  ['aarch64', 'arm', { arch: 'arm', variant: 'v7' }],
  ['armv6l', 'arm', { arch: 'arm', variant: 'v6' }],
])('a %s host with an %s engine is %j, through an outage too', async (machine, arch, platform) => {
  const { fingerprinter } = watch({ platform: platformProbe({ name: 'linux', machine }) });
  await fingerprinter.probe();
  fingerprinter.noteEngine({ reachable: true, facts: { ...ENGINE, arch } });
  fingerprinter.noteEngine({ reachable: false, error: 'gone' });
  expect(fingerprinter.current()).toMatchObject({ platform });
});

test('a schedule ticks by its cron pattern, and a bad pattern is refused', async () => {
  const ticks = [];
  const cancel = cronSchedule('* * * * * *')((which) => ticks.push(which));
  await eventually(() => ticks.includes('all')).finally(cancel);
  expect(() => cronSchedule('often')).toThrow('--probe-schedule: "often" is not a cron schedule');
});
