import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import type { OverviewLine } from '../../shared/api/overview.ts';
import type { ApiParts } from '../api/context.ts';
import type { LineWriter } from '../api/lines.ts';
import { Feed } from './feed.ts';

/** Between rounds. A lone change goes out at once. */
const LEAST_REST_MS = 250;
/** A reader rests this many times as long as its round took, so it can't take more than a twentieth of the manager. */
const REST_FACTOR = 19;

export interface Following {
  session: OverviewLine['session'];
  follow: boolean;
  /** Ends the connection of a reader that is too far behind. */
  cutOff(): void;
}

/** Writes the whole overview, and with `follow` what changes from then on. */
export async function sendOverview(parts: ApiParts, { write, signal }: LineWriter, asked: Following): Promise<void> {
  const { loop, state, clock, stopping } = parts;
  let { session } = asked;
  let feed: Feed | undefined;
  let isChanged = false;
  let wake: (() => void) | undefined;
  const notify = (): void => {
    isChanged = true;
    wake?.();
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

  /** Gives the time that it cost the manager. */
  async function sendRound(): Promise<number> {
    let costMs = 0;
    while (!signal.aborted) {
      const line = await loop.read(() => {
        const startMs = clock.monotonicMs();
        feed ??= new Feed(state);
        const next = feed.next();
        costMs += clock.monotonicMs() - startMs;
        return next;
      });
      if (line) await write([{ session, ...line }]);
      session = undefined;
      if (!line?.more) break;
      await nextTurn();
    }
    return costMs;
  }

  try {
    await sendRound();
    // A manager that has ceased to lead hears of no more changes, and its silence would pass for a quiet cluster.
    while (asked.follow && !signal.aborted && !stopping.aborted) {
      if (!isChanged)
        await new Promise<void>((resolve) => {
          wake = resolve;
        });
      isChanged = false;
      await sleep(Math.max(LEAST_REST_MS, REST_FACTOR * (await sendRound())), undefined, { signal });
    }
  } finally {
    stopListening();
    state.presenceWatchers.delete(notePresence);
  }
}
