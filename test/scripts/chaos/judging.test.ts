import { expect, test } from 'vitest';
import { FAULTS } from '../../../scripts/chaos/faults.ts';
import { leaks } from '../../../scripts/chaos/leaks.ts';
import { Ledger, VERSION_LABEL } from '../../../scripts/chaos/ledger.ts';
import { scheduleOf } from '../../../scripts/chaos/schedule.ts';
import { NotDialled, Unreachable } from '../../../shared/client/dial.ts';
import { Refusal } from '../../../shared/util/errors.ts';

const listed = (...versions) =>
  versions.map((version, index) => ({
    name: `s_${index}`,
    stack: 's',
    desired: 1,
    labels: { [VERSION_LABEL]: version },
  }));

/** The stack's two services were deployed at v1, and then at v2 with this outcome. */
async function after(failure) {
  const findings = [];
  const ledger = new Ledger('s', { note() {}, count() {}, fail: (finding) => findings.push(finding) });
  const deploy = (version, send) =>
    ledger.make({
      name: version,
      send,
      apply: () => ({ s_0: { version, replicas: 1 }, s_1: { version, replicas: 1 } }),
    });
  await deploy('v1', async () => {});
  await deploy('v2', async () => failure && Promise.reject(failure));
  const candidates = [[], ['v1', 'v1'], ['v2', 'v1'], ['v2'], ['v2', 'v2']];
  return { findings, allowed: candidates.filter((each) => ledger.compare(listed(...each)).length === 0).map(String) };
}

test.each([
  ['acknowledged', undefined, ['v2,v2']],
  ['never sent', new NotDialled('refused'), ['v1,v1']],
  ['refused', new Refusal('unavailable', 'nothing was changed'), ['v1,v1']],
  ['unanswered', new Unreachable('reset'), ['v1,v1', 'v2,v2']],
  ['in doubt', new Refusal('unavailable', 'the change may or may not have been saved'), ['v1,v1', 'v2,v2']],
])('a change that was %s allows only what it should, and never half', async (_name, failure, allowed) => {
  expect(await after(failure)).toEqual({ findings: [], allowed });
});

test('an answer that no fault excuses is a finding', async () => {
  expect((await after(new Error('the manager failed'))).findings).toEqual([expect.stringContaining('manager failed')]);
});

test('a second copy of a line is a leak, and a line that has gone is none', () => {
  expect(leaks(['rule', 'old'], ['rule', 'rule'])).toEqual(['left on rule']);
});

test('a seed gives one schedule, which ends in time and in ten minutes has every fault', () => {
  const blows = (seed) => scheduleOf({ seed, store: 'etcd', durationMs: 600_000 }, ['n1', 'n2', 'n3']).flat();
  expect(blows(1)).toEqual(blows(1));
  expect(blows(1)).not.toEqual(blows(2));
  expect(Math.max(...blows(1).map(({ atMs, forMs }) => atMs + forMs))).toBeLessThanOrEqual(600_000);
  expect(new Set(blows(1).map(({ fault }) => fault))).toEqual(new Set(FAULTS));
});
