import fc from 'fast-check';
import { expect, test } from 'vitest';
import { frame } from '../../../../agent/hooks/network/rules/frame.ts';
import { Ruleset } from '../../../../agent/hooks/network/rules/ruleset.ts';
import { output } from '../../../../scripts/process.ts';
import { changes, HOST, SETTINGS, update, viewOf } from './support.ts';

test('the kernel accepts each of a series of changes, colliding ones too, and the last leaves only the base table', async () => {
  const [view, rules] = [viewOf(), new Ruleset(HOST)];
  const scripts = [...fc.sample(changes(false), { seed: 1, numRuns: 40 }), update({ full: true })].map((step) => {
    rules.apply(view.apply(step));
    return rules.take().commands.join('\n');
  });
  const script = `
    echo "$1" | nft -f -; shift
    nft list ruleset; echo =====
    for commands; do echo "$commands" | nft -f -; done
    nft list ruleset`;
  const listings = await output([
    'unshare',
    '--net',
    'sh',
    '-ec',
    script,
    'sh',
    frame(SETTINGS, undefined),
    ...scripts,
  ]);
  const [before, after] = listings.split('\n=====\n');
  expect(scripts.join()).toMatch(/delete chain ip berth near_/);
  expect(after).toBe(before);
});
