// What logs, events and the overview share: they write lines to a client for as long as it listens.
import type { Loop } from '../loop.ts';

/** Writes one JSON value a line to a client. */
export interface LineWriter<Line> {
  /** Resolves when the client is ready for more, so that a slow client can't make the manager buffer. */
  write(lines: Line[]): Promise<void>;
  /** Aborted when the client goes away, or its token is revoked or expires. */
  signal: AbortSignal;
}

/** Lets one loop sleep until there is news. Any number of notifications between two waits count as one. */
export class Wakeup {
  private isDue = false;
  private wake: (() => void) | undefined;

  readonly notify = (): void => {
    this.isDue = true;
    this.wake?.();
  };

  async wait(): Promise<void> {
    if (!this.isDue)
      await new Promise<void>((resolve) => {
        this.wake = resolve;
      });
    this.isDue = false;
  }
}

/** Calls `update` now and after each commit, never two calls at a time, until the signal is aborted. */
export async function onEachCommit(loop: Loop, signal: AbortSignal, update: () => Promise<void>): Promise<void> {
  const wakeup = new Wakeup();
  const stopListening = loop.listen(wakeup.notify);
  signal.addEventListener('abort', wakeup.notify);
  try {
    for (; !signal.aborted; await wakeup.wait()) await update();
  } finally {
    stopListening();
  }
}
