import { READ_USAGE } from '../../shared/usage.ts';
import { type Facility, handle } from '../facilities/facility.ts';
import type { Meter } from './meter.ts';

export async function openUsage(): Promise<Facility> {
  let meter: Promise<Meter> | undefined;
  return {
    handlers: [
      handle(READ_USAGE, async ({ gpus }) => {
        meter ??= import('./meter.ts').then(({ Meter }) => new Meter());
        return (await meter).read(gpus);
      }),
    ],
  };
}
