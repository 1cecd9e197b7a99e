import { useEffect, useRef, useState } from 'preact/hooks';
import { messageOf } from '../../../../shared/util/errors.ts';
import { read } from './api.ts';
import { useValue, Value } from './value.ts';

const FIRST_RETRY_MS = 500;
const LAST_RETRY_MS = 5000;
/** However fast the cluster changes, a panel asks again no sooner than this. */
const REFRESH_MS = 1500;

const visible = new Value(!document.hidden);
document.addEventListener('visibilitychange', () => visible.set(!document.hidden));

export function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/** A browser has six connections to an origin for all of its tabs, so one that is hidden gives up its own. */
export function useWhileVisible(work: (signal: AbortSignal) => Promise<void>, inputs: unknown[]): void {
  const isVisible = useValue(visible);
  useEffect(() => {
    const end = new AbortController();
    if (isVisible) void work(end.signal);
    return () => end.abort();
  }, [isVisible, ...inputs]);
}

/** Runs a stream again each time that it ends, less often while it ends soon. */
export async function keepOpen(
  signal: AbortSignal,
  stream: () => Promise<void>,
  failed: (error: unknown) => void,
): Promise<void> {
  for (let waitMs = FIRST_RETRY_MS; !signal.aborted; waitMs = Math.min(waitMs * 2, LAST_RETRY_MS)) {
    const startMs = performance.now();
    await stream().catch((error: unknown) => signal.aborted || failed(error));
    if (performance.now() - startMs > LAST_RETRY_MS) waitMs = FIRST_RETRY_MS;
    await sleep(waitMs);
  }
}

export interface Loaded<Answer> {
  answer?: Answer;
  error?: string;
}

/** Loads something now, and again after `version` has changed or it has failed. */
export function useLoaded<Answer>(
  name: string,
  version: unknown,
  load: (signal: AbortSignal) => Promise<Answer> = (signal) => read(name, signal),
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
