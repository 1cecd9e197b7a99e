import type { ApiParts } from '../../api/context.ts';

/** Ends early when the manager stops. */
export function pause({ clock, stopping }: Pick<ApiParts, 'clock' | 'stopping'>, delayMs: number): Promise<void> {
  return new Promise((resolve) => {
    const cancel = clock.after(stopping.aborted ? 0 : delayMs, end);
    function end(): void {
      cancel();
      stopping.removeEventListener('abort', end);
      resolve();
    }
    stopping.addEventListener('abort', end);
  });
}
