import type { Progress } from '../../shared/api/schemas.ts';
import { Unreachable } from '../../shared/client/dial.ts';
import { systemClock } from '../../shared/util/clock.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { Patience } from '../client/patience.ts';
import type { Snapshot } from '../output/progress.ts';
import { sleep, within } from '../time.ts';

/** The pause is a tenth of the time waited so far, so it adds at most that share to any wait. */
const PAUSE_SHARE = 0.1;
const MIN_PAUSE_MS = 25;
const MAX_PAUSE_MS = 1000;
/** Even with no time left, a poll gets this long to be answered. */
const MIN_ANSWER_MS = 2000;

/** Polls until the verdict is no longer `working` or the time is up, and gives the last that it saw. */
export async function pollProgress(
  ask: () => Promise<Progress>,
  timeoutMs: number,
  onSnapshot: (snapshot: Snapshot) => void,
): Promise<Snapshot> {
  const startMs = systemClock.monotonicMs();
  const elapsed = (): number => systemClock.monotonicMs() - startMs;
  let progress: Progress | null = null;
  const patience = new Patience();
  for (;;) {
    let outage: string | null = null;
    try {
      const answerMs = Math.max(timeoutMs - elapsed(), MIN_ANSWER_MS);
      progress = await within(answerMs, ask(), new Unreachable('no answer from the manager'));
      patience.answered();
    } catch (error) {
      if (!patience.bears(error)) throw error;
      outage = messageOf(error);
    }
    const snapshot = { progress, outage, elapsedMs: elapsed() };
    onSnapshot(snapshot);
    const leftMs = timeoutMs - snapshot.elapsedMs;
    if (leftMs <= 0 || (progress !== null && progress.verdict !== 'working')) return snapshot;
    await sleep(Math.min(Math.max(snapshot.elapsedMs * PAUSE_SHARE, MIN_PAUSE_MS), MAX_PAUSE_MS, leftMs));
  }
}
