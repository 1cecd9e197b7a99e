import { expect, test, vi } from 'vitest';
import { startUnit } from '../../../cli/install/start.ts';
import { systemctl, writeUnit } from '../../../cli/install/systemd.ts';
import { scratch } from '../support.ts';

vi.mock('../../../cli/install/systemd.ts');

test("an upgrade that can't write its unit leaves the earlier daemon running", async () => {
  vi.mocked(writeUnit).mockRejectedValue(new Error('no space left on device'));
  const change = { role: 'manager', dataDir: scratch(), text: 'new', earlierText: 'old', timeoutMs: 1000 };
  await expect(startUnit(change)).rejects.toThrow('no space left on device');
  expect(systemctl).not.toHaveBeenCalled();
});
