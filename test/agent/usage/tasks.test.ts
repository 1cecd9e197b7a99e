import { expect, test } from 'vitest';
import { usageOf } from '../../../agent/usage/tasks.ts';

const reading = (second, cpuSeconds, more = {}) => ({
  read: `2026-01-01T00:00:0${second}.000000001Z`,
  cpu_stats: { cpu_usage: { total_usage: cpuSeconds * 1e9 } },
  ...more,
});
const io = (values) => ({ io_service_bytes_recursive: Object.entries(values).map(([op, value]) => ({ op, value })) });

test.each([
  ['v1', { total_inactive_file: 300, inactive_file: 1 }, { Read: 5, Write: 7, Total: 12 }],
  ['v2', { inactive_file: 300 }, { read: 5, write: 7 }],
])('under cgroup %s, memory leaves out the cache and disk totals are by direction', (_version, stats, disk) => {
  const now = reading(2, 4, {
    memory_stats: { usage: 1000, limit: 4000, stats },
    blkio_stats: io(disk),
    networks: { eth0: { rx_bytes: 1, tx_bytes: 2 }, eth1: { rx_bytes: 10, tx_bytes: 20 } },
  });
  expect(usageOf('t', reading(0, 1), now)).toMatchObject({
    ...{ cpus: 1.5, memoryBytes: 700, memoryLimitBytes: 4000, diskReadBytes: 5, diskWrittenBytes: 7 },
    ...{ networkReceivedBytes: 11, networkSentBytes: 22 },
  });
});

test('what the kernel does not count, and the CPU of a container that has just restarted, is unknown', () => {
  const now = reading(2, 1, { memory_stats: {}, blkio_stats: { io_service_bytes_recursive: null } });
  expect(usageOf('t', reading(0, 50), now)).toMatchObject({ cpus: null, memoryBytes: null, networkSentBytes: null });
});
