import { cpus, release, totalmem } from 'node:os';
import { expect, test } from 'vitest';
import { Fingerprinter } from '../../../agent/fingerprint/fingerprinter.ts';
import { platformOf } from '../../../agent/fingerprint/platform.ts';
import { HOST_PROBES } from '../../../agent/fingerprint/probes.ts';
import { Fingerprint } from '../../../shared/model/node.ts';
import { recordingLog } from '../support/builders.ts';

test('the probes describe this machine, and one that fails costs only its own facts', async () => {
  const fingerprinter = new Fingerprinter(() => undefined);
  const log = recordingLog();
  await fingerprinter.probe({ broken: () => Promise.reject(new Error('no such tool')), ...HOST_PROBES }, log);
  expect(Fingerprint.parse(fingerprinter.current())).toMatchObject({
    platform: { os: process.platform },
    cpus: cpus().length,
    memoryBytes: totalmem(),
    attributes: { 'kernel.release': release(), 'kernel.version': expect.stringMatching(/^[\d.]+$/) },
  });
  expect(log.lines).toEqual([expect.stringContaining('no such tool')]);
});

test.each([
  ['aarch64', 'arm64', { arch: 'arm64', variant: 'v8' }],
  ['aarch64', 'arm', { arch: 'arm', variant: 'v7' }],
  ['armv6l', 'arm', { arch: 'arm', variant: 'v6' }],
])('a %s host with an %s engine is %j, through an outage too', async (machine, arch, platform) => {
  const fingerprinter = new Fingerprinter(() => undefined);
  await fingerprinter.probe({ platform: async () => ({ platform: platformOf('linux', machine) }) }, recordingLog());
  fingerprinter.noteEngine({ reachable: true, facts: { version: '28.2.2', os: 'linux', arch, labels: { a: 'b' } } });
  fingerprinter.noteEngine({ reachable: false, error: 'gone' });
  expect(fingerprinter.current()).toMatchObject({ platform, engineLabels: { a: 'b' }, engine: { reachable: false } });
});
