// Phrases that are the same in the CLI, the dashboard and the manager's views.
import { formatDuration } from '../util/quantity.ts';
import type { ServiceMove, StandbyView } from './volumes.ts';

/** The progress message of a service that a later change has released again. The CLI looks for these words. */
export const SUPERSEDED = 'a later release has superseded this one';

/** Such as `n2, 12s behind`. */
export function standbyInBrief({ node, lagMs }: Pick<StandbyView, 'node' | 'lagMs'>): string {
  if (node === null) return 'none yet';
  if (lagMs === null) return `${node}, no copy yet`;
  return `${node}, ${lagMs < 1000 ? '0s' : formatDuration(lagMs).replace(/\.\d/, '')} behind`;
}

const STEPS = {
  copying: 'copying while the service runs',
  stopping: 'stopping the service for the last of the copy',
  placing: 'putting the copy in place',
};

export function moveInWords({ kind, from, to, step }: ServiceMove): string {
  const what = {
    move: `its data is being moved from ${from} to ${to}`,
    failover: `it is being switched from ${from} to its standby on ${to}`,
    restore: `its data is being restored on ${to}`,
    snapshot: `its data is being copied on ${from} for a snapshot`,
  }[kind];
  return `${what}: ${STEPS[step]}`;
}
