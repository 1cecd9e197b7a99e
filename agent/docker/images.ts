// Pulling an image, and telling whether a pull is needed.
import type { RegistryLogin } from '../../shared/model/image.ts';
import { readArchitecture } from '../../shared/model/platform.ts';
import type { Clock } from '../../shared/util/clock.ts';
import { formatDuration } from '../../shared/util/quantity.ts';
import { hider } from '../../shared/util/text.ts';
import type { DockerClient } from './client.ts';
import { EngineError } from './engine.ts';
import { ApiError, explainPullError } from './errors.ts';

/** A pull that makes no progress for this long is given up. */
export const PULL_STALL_MS = 120_000;

/** Hides the login in an error. The engine passes on the registry's answer, which may quote the request. */
function withoutLogin(message: string, { username, password, identityToken }: RegistryLogin = {}): string {
  const header = password && Buffer.from(`${username}:${password}`).toString('base64');
  const secrets = [header, password, identityToken].flatMap((secret) =>
    secret ? [secret, encodeURIComponent(secret)] : [],
  );
  return hider(secrets)(message);
}

/** Pulls images, and gives up on a pull that has stalled. */
export class Puller {
  private readonly api: () => Pick<DockerClient, 'pullImage'>;
  private readonly clock: Clock;
  /** When any pull last downloaded or extracted some bytes. */
  private transferMs = -Infinity;

  constructor(api: () => Pick<DockerClient, 'pullImage'>, clock: Clock) {
    this.api = api;
    this.clock = clock;
  }

  async pull(image: string, abandoned: AbortSignal, platform?: string, login?: RegistryLogin): Promise<void> {
    const { clock } = this;
    const explain = (message: string): EngineError => explainPullError(image, withoutLogin(message, login), platform);
    const stalled = new AbortController();
    // The engine downloads three layers at a time. A pull with queued layers has not stalled while another pull moves.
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
      const progress = await this.api().pullImage(image, {
        platform,
        login,
        timeoutMs: 2 * PULL_STALL_MS,
        signal: AbortSignal.any([abandoned, stalled.signal]),
      });
      for await (const { id, status = '', progressDetail, error, errorDetail } of progress) {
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

function isBuiltFor(
  image: { Os: string; Architecture: string; Variant?: string | undefined },
  platform: string,
): boolean {
  const [os, spelling = image.Architecture, written] = platform.toLowerCase().split('/');
  const { arch, variant = written } = readArchitecture(spelling);
  return os === image.Os && arch === image.Architecture && (!variant || !image.Variant || variant === image.Variant);
}

/** For each of an image's variants that is built for this platform, whether the engine has its layers. */
async function variantsFor(api: DockerClient, id: string, platform: string): Promise<boolean[]> {
  // Only the containerd store lists `Manifests`, from API 1.47.
  const images = await api.listImages({ all: true, manifests: true });
  return (images.find(({ Id }) => Id === id)?.Manifests ?? []).flatMap(({ Available, ImageData }) => {
    const { os = '', architecture = '', variant } = ImageData?.Platform ?? {};
    return isBuiltFor({ Os: os, Architecture: architecture, Variant: variant }, platform) ? [Available] : [];
  });
}

/**
 * Whether a container can be created without a pull. The containerd store keeps several platforms' variants under one
 * name, and an inspection shows only the one that suits the host best. With no `platform`, a task wants the host's
 * variant, and takes another only if the image has none for the host.
 */
export async function hasImage(
  api: DockerClient,
  image: string,
  hostPlatform: string,
  platform?: string,
): Promise<boolean> {
  const found = await api.inspectImage(image);
  if (!found) return false;
  if (isBuiltFor(found, platform ?? hostPlatform)) return true;
  const variants = await variantsFor(api, found.Id, platform ?? hostPlatform);
  return variants.length > 0 ? variants.includes(true) : platform === undefined;
}
