import { expect, test, vi } from 'vitest';
import { whileFrozen } from '../../../../../agent/hooks/volumes/staging/freezer.ts';

const containerId = 'c0ffee'.repeat(10);
const cgroups = vi.hoisted(() => ({ text: '' }));

vi.mock('node:fs/promises', async (original) => ({
  ...(await original<object>()),
  readFile: async () => cgroups.text,
}));

test.each([
  ["the process is not in the container's cgroup", '0::/init.scope\n'],
  ["the agent can't see the cgroup's files", `0::/system.slice/docker-${containerId}.scope\n`],
  ["the agent can't see the files of cgroup v1", `7:freezer:/docker/${containerId}\n`],
])('no pass runs on a container that was not paused because %s', async (_why, text) => {
  cgroups.text = text;
  const work = vi.fn();
  await expect(whileFrozen([{ containerId, pid: 1 }], 1000, work)).rejects.toThrow(
    "the container c0ffeec0ffee can't be paused, since its cgroup was not found",
  );
  expect(work).not.toHaveBeenCalled();
});
