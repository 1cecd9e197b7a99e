import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { standbyInBrief } from '../../../../shared/api/phrases.ts';
import type { StandbyView } from '../../../../shared/api/volumes.ts';
import { formatDuration } from '../../../../shared/util/quantity.ts';
import { sleep, useWhileVisible } from '../data/hooks.ts';
import type { Model } from '../data/model.ts';
import { Pill, timeText } from './basics.tsx';

/** A standby's node and lag. The manager sends the lag once for each copy, and it is counted on from there. */
export function StandbyLag({ standby, model }: { standby: StandbyView; model: Model }): VNode {
  const [, setTicks] = useState(0);
  useWhileVisible(async (signal) => {
    for (await sleep(1000); !signal.aborted; await sleep(1000)) setTicks((ticks) => ticks + 1);
  }, []);
  const { asOf, maxLagMs, problem } = standby;
  const lagMs = model.lagOf(standby);
  const isTooOld = lagMs !== null && lagMs > maxLagMs;
  const tone = problem || isTooOld ? 'warn' : lagMs === null ? 'busy' : 'good';
  const label = standbyInBrief({ ...standby, lagMs }) + (isTooOld ? ` (max_lag is ${formatDuration(maxLagMs)})` : '');
  return (
    <span title={asOf ? `The copy is as of ${timeText(asOf)}` : undefined}>
      <Pill tone={tone} label={label} />
    </span>
  );
}
