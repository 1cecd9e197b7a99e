import type { RegistryLogin } from '../../../shared/model/image.ts';
import { DOCKER_HUB, parseReference, type Reference } from '../../../shared/model/image-reference.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { formatDuration } from '../../../shared/util/quantity.ts';
import type { Connections } from './connections.ts';
import { within } from './deadline.ts';
import { NoAnswer, type Transport } from './http.ts';
import { type ImageFacts, type KnownPlatforms, readImage } from './manifest.ts';
import { NoSuchImage, Repository } from './repository.ts';

export { Connections } from './connections.ts';
export type { ImageFacts } from './manifest.ts';
export { NoSuchImage };

export interface RegistryOptions {
  connections: Connections;
  /** URLs that are asked before Docker Hub. */
  mirrors: string[];
  /** For the image's own registry. A mirror is never shown it. */
  login?: RegistryLogin | undefined;
  known?: KnownPlatforms;
  /** For the whole inspection. */
  timeoutMs: number;
  /** `HOST[:PORT]` to ask in place of Docker Hub. */
  hub?: string;
}

const HUB_HOST = 'registry-1.docker.io';
const MAX_MIRRORS = 8;

/** A source is a mirror's URL, or a host. As the engine does, an insecure host is tried with TLS and then without. */
async function askSource(
  source: string,
  image: Reference,
  transport: Transport,
  { login, known }: RegistryOptions,
): Promise<ImageFacts> {
  const ask = (base: URL): Promise<ImageFacts> =>
    readImage(
      new Repository(base, image.repository, transport, source.includes('://') ? undefined : login),
      image.version,
      known,
    );
  if (source.includes('://')) return ask(new URL(source));
  try {
    return await ask(new URL(`https://${source}`));
  } catch (error) {
    const plain = new URL(`http://${source}`);
    if (!(error instanceof NoAnswer) || !(await transport.routeTo(plain)).isInsecure) throw error;
    // A server that does speak TLS answers this with a bare 400, which says less than the first error.
    return ask(plain).catch((second: unknown) => {
      throw messageOf(second).endsWith('status 400') ? error : second;
    });
  }
}

/** Asks the image's registry which platforms it is built for. */
export async function inspectImage(reference: string, options: RegistryOptions): Promise<ImageFacts> {
  const image = parseReference(reference);
  const mirrors = [...new Set(options.mirrors)].filter((mirror) => /^https?:\/\//.test(mirror) && URL.canParse(mirror));
  const sources =
    image.registry === DOCKER_HUB ? [...mirrors.slice(0, MAX_MIRRORS), options.hub ?? HUB_HOST] : [image.registry];
  const endMs = performance.now() + options.timeoutMs;
  const causes: unknown[] = [];
  for (const [index, source] of sources.entries()) {
    // An even share of what is left, so that a mirror that hangs doesn't use up the others' time.
    const shareMs = Math.max(0, Math.ceil((endMs - performance.now()) / (sources.length - index)));
    const host = source.includes('://') ? new URL(source).host : source;
    const names = host === HUB_HOST ? [DOCKER_HUB, host] : [host];
    const routeTo: Transport['routeTo'] = (url) => options.connections.routeTo(url, names);
    try {
      const late = `${host} did not answer within ${formatDuration(shareMs)}`;
      return await within(shareMs, late, (signal) => askSource(source, image, { routeTo, signal }, options));
    } catch (error) {
      causes.push(error);
    }
  }
  // Only the registry itself, which is asked last, knows that it has no such image.
  throw new (causes.at(-1) instanceof NoSuchImage ? NoSuchImage : Error)(causes.map(messageOf).join('; '));
}
