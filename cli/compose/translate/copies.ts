// Translates `x-berth.snapshot` and `x-berth.standby`, which say how copies of a service's data are made.
import type { z } from 'zod';
import { ExcludePattern, SnapshotConfig, StandbyConfig, whyUnfitForStandby } from '../../../shared/model/copies.ts';
import { nextRunMs } from '../../../shared/model/cron.ts';
import { formatDuration } from '../../../shared/util/quantity.ts';
import { canonical, type Row } from './draft.ts';
import type { Field } from './field.ts';
import { milliseconds } from './lifecycle.ts';

function durationIn(range: z.ZodOptional<z.ZodNumber>, field: Field | undefined): number | undefined {
  const ms = milliseconds(field);
  if (range.safeParse(ms).success) return ms;
  const { minValue, maxValue } = range.unwrap();
  return field?.node.fail(
    `expected a duration from ${formatDuration(minValue ?? 0)} to ${formatDuration(maxValue ?? 0)}`,
  );
}

function scheduleOf(field: Field): string {
  // Checks the pattern's length before the cron parser sees it.
  const cron = field.check(SnapshotConfig.shape.schedule, field.text.trim());
  field.parse('schedule', () => nextRunMs({ cron }, Date.now()));
  return cron;
}

function keepOf(field: Field): SnapshotConfig['keep'] {
  const { keep } = SnapshotConfig.shape;
  const counts = field.entries.map(([period, count]) => [period, count.check(keep.unwrap().shape.last, count.number)]);
  return field.check(keep, Object.fromEntries(counts));
}

/** An empty list takes back an earlier file's command. */
function commandOf(field: Field): string[] | undefined {
  if (field.texts[0] === '') field.node.fail("the program's name is empty");
  if (field.texts.some((word) => word.includes('\0'))) field.node.fail("a command can't hold a NUL character");
  return field.texts.length > 0 ? field.texts : undefined;
}

export const snapshot: Row = (field, { spec }) => {
  if (field.node.data === false) {
    spec.snapshot = false;
    return;
  }
  const [schedule, keep, before, exclude, limit] = ['schedule', 'keep', 'before', 'exclude', 'max_folder_size'].map(
    (key) => field.get(key),
  );
  if (limit && limit.number <= 0) limit.node.fail('expected a size above 0, such as 50g');
  const patterns = exclude?.items.map((pattern) => pattern.check(ExcludePattern, pattern.text));
  spec.snapshot = {
    schedule: schedule && scheduleOf(schedule),
    keep: keep && keepOf(keep),
    method: field.get('method')?.oneOf(SnapshotConfig.shape.method.unwrap().options),
    maxPauseMs: durationIn(SnapshotConfig.shape.maxPauseMs, field.get('max_pause')),
    before: before && commandOf(before),
    exclude: exclude?.check(SnapshotConfig.shape.exclude, canonical(patterns ?? [])),
    maxFolderBytes: limit?.number,
  };
};

/** Must run after `mode`, `schedule` and `replicas`. */
export const standby: Row = (field, { spec }) => {
  if (field.node.data === false) return;
  const unfit = whyUnfitForStandby(spec);
  if (unfit) field.node.failAtKey(unfit);
  const { everyMs, failover, maxLagMs, maxPauseMs } = StandbyConfig.shape;
  spec.standby = (field.get('every') ?? field.get('max_lag') ?? field).check(StandbyConfig, {
    everyMs: durationIn(everyMs, field.get('every')),
    failover: field.get('failover')?.oneOf(failover.unwrap().options),
    maxLagMs: durationIn(maxLagMs, field.get('max_lag')),
    maxPauseMs: durationIn(maxPauseMs, field.get('max_pause')),
  });
};
