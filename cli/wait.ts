import type { Progress } from '../shared/api.ts';
import { systemClock } from '../shared/clock.ts';
import { messageOf, Refusal } from '../shared/errors.ts';
import { Unreachable } from '../shared/host/dial.ts';
import { isOutage } from './cluster.ts';
import type { Snapshot } from './output/progress.ts';
import { sleep, within } from './time.ts';

/** The pause is a tenth of the time waited so far, so it adds at most that share to any wait. */
const PAUSE_SHARE = 0.1;
const MIN_PAUSE_MS = 25;
const MAX_PAUSE_MS = 1000;
/** Even with no time left, a poll gets this long to be answered. */
const MIN_ANSWER_MS = 2000;
/** A manager that is starting may listen before it has written its new local token. */
const TURNED_AWAY_GRACE_MS = 3000;

/** Polls until the verdict is no longer `working` or the time is up, and gives the last that it saw. */
export async function pollProgress(
  ask: () => Promise<Progress>,
  timeoutMs: number,
  onSnapshot: (snapshot: Snapshot) => void,
): Promise<Snapshot> {
  const startMs = systemClock.monotonicMs();
  const elapsed = (): number => systemClock.monotonicMs() - startMs;
  let progress: Progress | null = null;
  let turnedAwayAtMs: number | undefined;
  for (;;) {
    let outage: string | null = null;
    try {
      const answerMs = Math.max(timeoutMs - elapsed(), MIN_ANSWER_MS);
      progress = await within(answerMs, ask(), new Unreachable('no answer from the manager'));
      turnedAwayAtMs = undefined;
    } catch (error) {
      if (error instanceof Refusal && error.code === 'unauthorized') {
        turnedAwayAtMs ??= elapsed();
        if (elapsed() - turnedAwayAtMs >= TURNED_AWAY_GRACE_MS) throw error;
      } else if (!isOutage(error)) {
        throw error;
      }
      outage = messageOf(error);
    }
    const snapshot = { progress, outage, elapsedMs: elapsed() };
    onSnapshot(snapshot);
    const leftMs = timeoutMs - snapshot.elapsedMs;
    if (leftMs <= 0 || (progress !== null && progress.verdict !== 'working')) return snapshot;
    await sleep(Math.min(Math.max(snapshot.elapsedMs * PAUSE_SHARE, MIN_PAUSE_MS), MAX_PAUSE_MS, leftMs));
  }
}
