import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { gpuUsage } from '../../../agent/usage/gpus.ts';
import { HostFiles } from '../../../agent/util/host-files.ts';
import { tempDir } from '../../manager/running.ts';

const nvidia = (...ids) => ids.map((id) => ({ id, vendor: 'nvidia' }));
const hostWith = (run, root = tempDir()) => ({ files: new HostFiles(root), nvidiaSmi: { run } });

test('a value that nvidia-smi does not give is unknown, and its error lines are skipped', async () => {
  const stdout = [
    'GPU-a, 9184, 38\r',
    'Unable to determine the device handle for GPU1: 0000:82:00.0: Unknown Error',
    'GPU-b, [N/A], 0',
    'GPU-c, [Insufficient Permissions], [N/A]',
  ].join('\n');
  const host = hostWith(async () => ({ exitCode: 15, stdout, stderr: '' }));
  expect(await gpuUsage(host, nvidia('GPU-a', 'GPU-b', 'GPU-c', 'MIG-d'))).toEqual([
    { id: 'GPU-a', memoryBytes: 9184 * 1024 ** 2, busy: 0.38 },
    { id: 'GPU-b', busy: 0 },
    { id: 'GPU-c' },
  ]);
});

test('an AMD card is read from sysfs, also while nvidia-smi hangs', async () => {
  const root = tempDir();
  const folder = join(root, 'sys/bus/pci/devices/0000:03:00.0');
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, 'mem_info_vram_used'), '1048576\n');
  writeFileSync(join(folder, 'gpu_busy_percent'), '7\n');
  const host = hostWith(() => Promise.reject(new Error('an earlier nvidia-smi is still stuck')), root);
  expect(await gpuUsage(host, [...nvidia('GPU-a'), { id: 'pci-0000:03:00.0', vendor: 'amd' }])).toEqual([
    { id: 'pci-0000:03:00.0', memoryBytes: 1048576, busy: 0.07 },
  ]);
});

test('nvidia-smi is not run on a host with no such card', async () => {
  let runs = 0;
  expect(
    await gpuUsage(
      hostWith(async () => void runs++),
      [{ id: 'pci-1', vendor: 'intel' }],
    ),
  ).toEqual([]);
  expect(runs).toBe(0);
});
