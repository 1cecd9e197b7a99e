import { describe, expect, test } from 'vitest';
import { explanationLines } from '../../../../cli/output/placement.ts';
import { confirmRestore, holdFor, holdRestoredState } from '../../../../manager/core/commands/restore/hold.ts';
import { HELD_FOR_DATA } from '../../../../shared/model/storage.ts';
import { on, service, volume, World } from '../../world.ts';

const restore = (world) => world.run(({ state, nowMs }) => holdRestoredState(state, nowMs, nowMs));

/** A node that was away returns with newer containers, after the restore was confirmed. */
function holdAgain(world) {
  restore(world);
  world.do(confirmRestore).run((tx) => holdFor(tx, world.node('n3'), tx.nowMs, 1));
}

const printed = (world) => explanationLines(world.why('demo_db')).join('\n');
const withData = () => new World().deploy({ db: service({ mounts: [volume('demo_data')] }) }).live(8000);

describe.each([
  ['after a restore', restore],
  ['in a second hold', holdAgain],
])('%s', (_when, hold) => {
  test.each([
    ['is down', (world) => world.down(world.home()).live(60_000), /demo_data is on n\d; n\d is down\)$/],
    [
      'is drained',
      (world) => world.change(world.home(), { availability: 'drain' }).live(8000),
      /no suitable node \([^()]*demo_data is on n\d[^()]*\)$/,
    ],
    [
      'has only an old copy',
      (world) =>
        world.report(world.ids()[0], {
          state: 'running',
          reason: `${HELD_FOR_DATA}: n1 has only an old copy of demo_data; "berth volume move demo_data n1 --use-original" goes back to it`,
        }),
      /only an old copy of demo_data$/,
    ],
  ])('why gives the cause and the confirmation for a service whose node %s', (_what, harm, cause) => {
    const world = harm(withData());
    const before = printed(world);
    expect(before).toContain('berth volume move');
    hold(world);
    expect(printed(world)).not.toMatch(/"berth (?!restore )|sticky/);
    expect(world.why('demo_db').fix).toContain('"berth restore --confirm"');
    expect(world.why('demo_db').summary).toContain('changes nothing until');
    expect(world.ls('demo_db').reason).toMatch(cause);
    expect(printed(world.do(confirmRestore))).toBe(before);
  });

  test('why offers no volume move to bring a split project together', () => {
    const apart = (placed) => ({
      db: service({ mounts: [volume('demo_data')], placement: placed('n1'), own: { together: !placed('n1') } }),
      files: service({ mounts: [volume('demo_files')], placement: placed('n2'), own: { together: !placed('n2') } }),
    });
    const world = new World().deploy(apart(on)).live(8000);
    world.deploy(apart(() => undefined)).live(8000);
    expect(printed(world)).toMatch(/demo is split.*berth volume move/);
    hold(world);
    expect(printed(world)).toMatch(/demo is split/);
    expect(printed(world)).not.toContain('berth volume move');
  });

  test('why asks for a node that is away before the confirmation', () => {
    const world = withData();
    const home = world.home();
    hold(world);
    world.down(home);
    expect(printed(world)).not.toMatch(/"berth (?!restore )|sticky/);
    expect(world.why('demo_db').fix).toMatch(new RegExp(`^bring ${home} back if you can; then .*--confirm"$`));
  });

  test('a service that runs needs no fix', () => {
    const world = withData();
    hold(world);
    expect(world.why('demo_db')).toMatchObject({ summary: '1 of 1 running', fix: null });
  });
});
