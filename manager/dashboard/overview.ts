// Streams the overview that the dashboard shows.
import { setImmediate as nextTick, setTimeout as sleep } from 'node:timers/promises';
import type { OverviewLine } from '../../shared/api/overview.ts';
import type { WorkerContext } from '../workers/run.ts';
import { type LineWriter, Wakeup } from '../workers/streaming.ts';
import { Feed } from './feed.ts';

/** The shortest pause between two rounds of changes. A change after a quiet time is sent at once. */
const MIN_REST_MS = 250;
/**
 * A stream pauses this many times as long as its round took, so it can't use more than a twentieth of the manager's
 * time.
 */
const REST_FACTOR = 19;

export interface OverviewRequest {
  session: OverviewLine['session'];
  follow: boolean;
  /** Ends the connection of a client that is too far behind. */
  cutOff(): void;
}

/** Writes the whole overview, and with `follow` what changes from then on. */
export async function sendOverview(
  parts: Pick<WorkerContext, 'loop' | 'state' | 'clock' | 'stopping'>,
  { write, signal }: LineWriter<OverviewLine>,
  asked: OverviewRequest,
): Promise<void> {
  const { loop, state, clock, stopping } = parts;
  let { session } = asked;
  let feed: Feed | undefined;
  const wakeup = new Wakeup();
  const notify = (): void => {
    wakeup.notify();
    if (feed?.isOverrun) asked.cutOff();
  };
  const notePresence = (nodeId: string): void => {
    feed?.noteNode(nodeId);
    notify();
  };
  const stopListening = loop.listen((changes) => {
    for (const change of changes) feed?.noteChange(change);
    notify();
  });
  state.presenceWatchers.add(notePresence);
  signal.addEventListener('abort', notify);
  stopping.addEventListener('abort', notify, { signal });

  /** Sends all that has changed, and returns how much of the manager's time that took. */
  async function sendRound(): Promise<number> {
    let costMs = 0;
    while (!signal.aborted) {
      const line = await loop.read(() => {
        const startMs = clock.monotonicMs();
        feed ??= new Feed(state);
        const next = feed.next(clock.nowMs());
        costMs += clock.monotonicMs() - startMs;
        return next;
      });
      if (line) await write([{ session, ...line }]);
      session = undefined;
      if (!line?.more) break;
      await nextTick();
    }
    return costMs;
  }

  try {
    await sendRound();
    // The stream ends when the manager stops leading. It would hear of no more changes, which would look like a quiet
    // cluster.
    while (asked.follow && !signal.aborted && !stopping.aborted) {
      await wakeup.wait();
      await sleep(Math.max(MIN_REST_MS, REST_FACTOR * (await sendRound())), undefined, { signal });
    }
  } finally {
    stopListening();
    state.presenceWatchers.delete(notePresence);
  }
}
