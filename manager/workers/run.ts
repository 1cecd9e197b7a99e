import type { BaseParts } from '../api/context.ts';

/**
 * Runs a background worker whenever the manager may act by itself: not while it waits for a restore to be confirmed, and
 * not once it stops. `start` is called at each such spell's beginning, and its signal is aborted at the end.
 */
export function runWorker(
  { state, loop, stopping }: Pick<BaseParts, 'state' | 'loop' | 'stopping'>,
  start: (signal: AbortSignal) => void,
): void {
  let spell: AbortController | undefined;
  const align = (): void => {
    if (stopping.aborted || state.cluster.restored) {
      spell?.abort();
      spell = undefined;
    } else if (!spell) {
      spell = new AbortController();
      start(spell.signal);
    }
  };
  loop.listen(align);
  stopping.addEventListener('abort', align);
  align();
}
