// What all work on the repository shares: its progress, which clients poll, and its way of waiting for restic's locks.
import { randomBytes } from 'node:crypto';
import type { SnapshotRun } from '../../../shared/api/snapshots.ts';
import type { Clock } from '../../../shared/util/clock.ts';
import { pause } from '../../../shared/util/wait.ts';
import type { ImageStore } from '../images/store.ts';
import type { WorkerContext } from '../run.ts';
import type { VolumeMover } from '../volumes/mover.ts';
import type { Staging } from '../volumes/staging.ts';
import { Locked, type Restic } from './restic.ts';

/** Longer than the 30 minutes after which restic takes another host's lock for stale. */
const LOCK_PATIENCE_MS = 35 * 60_000;
const LOCK_RETRY_MS = 10_000;

export interface RunParts extends WorkerContext {
  staging: Staging;
  mover: VolumeMover;
  imageStore: ImageStore;
  takeBackup(): Promise<Buffer>;
}

export interface Run {
  view: SnapshotRun;
  restic: Restic;
  /** The name of the token that asked for it. Undefined for a run on the schedule. */
  actor: string | undefined;
  signal: AbortSignal;
}

export function newRunView(kind: SnapshotRun['kind']): SnapshotRun {
  const lists = { snapshots: [], notCovered: [], moves: [], errors: [], warnings: [] };
  return { id: randomBytes(4).toString('hex'), kind, state: 'running', step: null, stepBytes: 0, ...lists };
}

export function beginStep({ view }: Run, step: string | null): void {
  Object.assign(view, { step, stepBytes: 0 });
}

/** Repeats work that restic refuses for a lock. A stale lock is removed, and a live one is waited for. */
export async function despiteLocks<Result>(
  clock: Clock,
  run: Run,
  work: () => Promise<Result>,
  patienceMs = LOCK_PATIENCE_MS,
): Promise<Result> {
  const [startMs, { step }] = [clock.monotonicMs(), run.view];
  for (let isFirst = true; ; isFirst = false) {
    try {
      return await work();
    } catch (error) {
      if (!(error instanceof Locked) || (!isFirst && clock.monotonicMs() - startMs >= patienceMs)) throw error;
      if (!isFirst) {
        beginStep(run, `Waiting: ${error.message}`);
        await pause(clock, LOCK_RETRY_MS, run.signal);
      }
      await run.restic.removeStaleLocks(run.signal);
      beginStep(run, step);
    }
  }
}
