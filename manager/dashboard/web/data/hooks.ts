// Hooks that load data and keep streams open while the tab is visible.
import { useEffect, useRef, useState } from 'preact/hooks';
import { backOffMs } from '../../../../shared/util/back-off.ts';
import { messageOf } from '../../../../shared/util/errors.ts';
import { useValue, Value } from './value.ts';

const FIRST_RETRY_MS = 500;
const LAST_RETRY_MS = 5000;
/** The shortest time between a panel's reloads, however fast the cluster changes. */
const REFRESH_MS = 1500;
/** The pause in typing after which the manager is asked. */
export const TYPING_MS = 300;

const visible = new Value(!document.hidden);
document.addEventListener('visibilitychange', () => visible.set(!document.hidden));

export function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/**
 * Runs `work` only while the tab is visible. A browser allows six connections to an origin for all its tabs together,
 * so a hidden tab must release its own.
 */
export function useWhileVisible(work: (signal: AbortSignal) => Promise<void>, inputs: unknown[]): void {
  const isVisible = useValue(visible);
  useEffect(() => {
    const end = new AbortController();
    if (isVisible) void work(end.signal);
    return () => end.abort();
  }, [isVisible, ...inputs]);
}

/** Reopens a stream each time that it ends, backing off while it keeps ending quickly. */
export async function keepOpen(
  signal: AbortSignal,
  stream: () => Promise<void>,
  failed: (error: unknown) => void,
): Promise<void> {
  for (let retry = 0; !signal.aborted; retry++) {
    const startMs = performance.now();
    await stream().catch((error: unknown) => signal.aborted || failed(error));
    if (performance.now() - startMs > LAST_RETRY_MS) retry = 0;
    await sleep(backOffMs(retry, FIRST_RETRY_MS, LAST_RETRY_MS));
  }
}

export interface Loaded<Answer> {
  answer?: Answer;
  error?: string;
}

/** Loads data now, and again when `version` changes or the load has failed. A new `name` discards the old answer. */
export function useLoaded<Answer>(
  name: string,
  version: unknown,
  load: (signal: AbortSignal) => Promise<Answer>,
): Loaded<Answer> {
  const [loaded, setLoaded] = useState<Loaded<Answer> & { name?: string }>({});
  const latest = useRef(version);
  latest.current = version;
  useWhileVisible(
    async (signal) => {
      for (let had: { version: unknown } | undefined; !signal.aborted; await sleep(REFRESH_MS)) {
        if (had && had.version === latest.current) continue;
        had = { version: latest.current };
        try {
          const answer = await load(signal);
          if (!signal.aborted) setLoaded({ name, answer });
        } catch (error) {
          had = undefined;
          const failure = { name, error: messageOf(error) };
          if (!signal.aborted) setLoaded((before) => (before.name === name ? { ...before, ...failure } : failure));
        }
      }
    },
    [name],
  );
  return loaded.name === name ? loaded : {};
}
