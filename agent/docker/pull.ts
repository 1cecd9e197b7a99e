import type { RegistryLogin } from '../../shared/model/image.ts';
import type { Clock } from '../../shared/util/clock.ts';
import { hider } from '../../shared/util/hide.ts';
import { formatDuration } from '../../shared/util/quantity.ts';
import { jsonLines } from '../../shared/util/streams.ts';
import { ApiError, type DockerApi } from './api.ts';
import { EngineError } from './engine.ts';
import { explainPullError } from './explain.ts';

export const PULL_STALL_MS = 120_000;

export interface Progress {
  id?: string;
  status?: string;
  progressDetail?: { current?: number };
  /** Plain text, which a load prints. */
  stream?: string;
  error?: string;
  errorDetail?: { message?: string };
}

/** The engine passes on a registry's answer, which may quote the request. */
function withoutLogin(message: string, { username, password, identityToken }: RegistryLogin = {}): string {
  const header = password && Buffer.from(`${username}:${password}`).toString('base64');
  const secrets = [header, password, identityToken].flatMap((secret) =>
    secret ? [secret, encodeURIComponent(secret)] : [],
  );
  return hider(secrets)(message);
}

export class Puller {
  private readonly api: Pick<DockerApi, 'stream'>;
  private readonly clock: Clock;
  /** When any pull last moved a layer's bytes. */
  private transferMs = -Infinity;

  constructor(api: Pick<DockerApi, 'stream'>, clock: Clock) {
    this.api = api;
    this.clock = clock;
  }

  async pull(image: string, abandoned: AbortSignal, platform?: string, login?: RegistryLogin): Promise<void> {
    const { clock } = this;
    const explain = (message: string): EngineError => explainPullError(image, withoutLogin(message, login), platform);
    const stalled = new AbortController();
    // The engine downloads three layers at a time, so a layer may rightly wait long behind another image's.
    const queued = new Set<string | undefined>();
    // The containerd store repeats each open layer's line ten times a second, whether or not the layer has moved.
    const lastStates = new Map<string | undefined, string>();
    let progressMs = clock.monotonicMs();
    const watch = (): void => {
      const lastMs = queued.size > 0 ? Math.max(progressMs, this.transferMs) : progressMs;
      const leftMs = lastMs + PULL_STALL_MS - clock.monotonicMs();
      if (leftMs > 0) cancelWatch = clock.after(leftMs, watch);
      else stalled.abort();
    };
    let cancelWatch = clock.after(PULL_STALL_MS, watch);
    try {
      const stream = await this.api.stream({
        method: 'POST',
        path: '/images/create',
        query: { fromImage: image, platform },
        auth: login && { username: login.username, password: login.password, identitytoken: login.identityToken },
        timeoutMs: 2 * PULL_STALL_MS,
        signal: AbortSignal.any([abandoned, stalled.signal]),
      });
      for await (const { id, status = '', progressDetail, error, errorDetail } of jsonLines<Progress>(stream)) {
        const failure = errorDetail?.message ?? error;
        if (failure) throw explain(failure);
        const state = `${status} ${progressDetail?.current}`;
        if (status.startsWith('Retrying') || state === lastStates.get(id)) continue;
        lastStates.set(id, state);
        progressMs = clock.monotonicMs();
        if (status === 'Downloading' || status === 'Extracting') this.transferMs = progressMs;
        if (status === 'Waiting' || status === 'Pulling fs layer') queued.add(id);
        else queued.delete(id);
      }
    } catch (error) {
      if (stalled.signal.aborted) throw explainStall(image);
      throw error instanceof ApiError ? explain(error.message) : error;
    } finally {
      cancelWatch();
    }
  }
}

function explainStall(image: string): EngineError {
  return new EngineError('refused', `image ${image} can't be pulled: no progress for ${formatDuration(PULL_STALL_MS)}`);
}
