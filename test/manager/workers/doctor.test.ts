import { expect, onTestFinished, test } from 'vitest';
import { keepHeard } from '../api/wire.ts';
import { runManager } from '../running.ts';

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
