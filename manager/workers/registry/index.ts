// Looks an image up in its registry, or in Docker Hub's mirrors, to learn its digest and platforms.

import type { RegistryLogin } from '../../../shared/model/image.ts';
import { DOCKER_HUB, parseReference, type Reference } from '../../../shared/model/image-reference.ts';
import { systemClock } from '../../../shared/util/clock.ts';
import { digestOf } from '../../../shared/util/digest.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { formatDuration } from '../../../shared/util/quantity.ts';
import { withDeadline } from '../../../shared/util/wait.ts';
import type { Connections } from './connections.ts';
import { NoAnswer, type Transport } from './http.ts';
import { type ImageFacts, type KnownPlatforms, readImage, readVolumes } from './manifest.ts';
import { NoSuchImage, Repository } from './repository.ts';

export { Connections } from './connections.ts';
export type { ImageFacts } from './manifest.ts';
export { NoSuchImage };

export interface RegistryOptions {
  connections: Connections;
  /** URLs that are asked before Docker Hub. */
  mirrors: string[];
  /** The login for the image's own registry. It is never sent to a mirror. */
  login?: RegistryLogin | undefined;
  known?: KnownPlatforms;
  /** The limit for the whole look-up, mirrors included. */
  timeoutMs: number;
  /** `HOST[:PORT]` to ask in place of Docker Hub. */
  hub?: string;
}

type Read<Answer> = (repository: Repository, version: string) => Promise<Answer>;

const HUB_HOST = 'registry-1.docker.io';
const MAX_MIRRORS = 8;

/**
 * Asks one source, which is a mirror's URL or a registry's host. As in Docker, an insecure host is tried with TLS and
 * then without.
 */
async function askSource<Answer>(
  source: string,
  image: Reference,
  transport: Transport,
  { login, read }: { login: RegistryLogin | undefined; read: Read<Answer> },
): Promise<Answer> {
  const ask = (base: URL): Promise<Answer> =>
    read(new Repository(base, image.repository, transport, source.includes('://') ? undefined : login), image.version);
  if (source.includes('://')) return ask(new URL(source));
  try {
    return await ask(new URL(`https://${source}`));
  } catch (error) {
    const plain = new URL(`http://${source}`);
    if (!(error instanceof NoAnswer) || !(await transport.routeTo(plain)).isInsecure) throw error;
    // A server that does speak TLS answers plain HTTP with a bare 400, so the first error is the useful one.
    return ask(plain).catch((second: unknown) => {
      throw messageOf(second).endsWith('status 400') ? error : second;
    });
  }
}

/** Gives an image's digest and platforms. Throws NoSuchImage if its registry says that it doesn't exist. */
export function inspectImage(reference: string, options: RegistryOptions): Promise<ImageFacts> {
  return askSources(reference, options, (repository, version) => readImage(repository, version, options.known));
}

/** Gives the digest that a tag stands for, with a HEAD request where the registry allows. */
export function resolveTag(reference: string, options: RegistryOptions): Promise<string> {
  const read: Read<string> = async (repository, tag) =>
    (await repository.resolve(tag)) ?? digestOf(await repository.read('manifests', tag));
  return askSources(reference, options, read);
}

export function listVolumes(reference: string, options: RegistryOptions): Promise<string[]> {
  return askSources(reference, options, readVolumes);
}

export function listTags(reference: string, options: RegistryOptions): Promise<string[]> {
  return askSources(reference, options, (repository) => repository.tags());
}

async function askSources<Answer>(reference: string, options: RegistryOptions, read: Read<Answer>): Promise<Answer> {
  const image = parseReference(reference);
  const mirrors = [...new Set(options.mirrors)].filter((mirror) => /^https?:\/\//.test(mirror) && URL.canParse(mirror));
  const sources =
    image.registry === DOCKER_HUB ? [...mirrors.slice(0, MAX_MIRRORS), options.hub ?? HUB_HOST] : [image.registry];
  const endMs = performance.now() + options.timeoutMs;
  const causes: unknown[] = [];
  for (const [index, source] of sources.entries()) {
    // Each source gets an even share of the time left, so that a mirror that hangs doesn't use up the others' time.
    const shareMs = Math.max(0, Math.ceil((endMs - performance.now()) / (sources.length - index)));
    const host = source.includes('://') ? new URL(source).host : source;
    const names = host === HUB_HOST ? [DOCKER_HUB, host] : [host];
    const routeTo: Transport['routeTo'] = (url) => options.connections.routeTo(url, names);
    try {
      const late = new Error(`${host} did not answer within ${formatDuration(shareMs)}`);
      const ask = (signal: AbortSignal): Promise<Answer> =>
        askSource(source, image, { routeTo, signal }, { login: options.login, read });
      return await withDeadline(systemClock, shareMs, ask, late);
    } catch (error) {
      causes.push(error);
    }
  }
  // Only the registry itself, which is asked last, can say that the image doesn't exist.
  throw new (causes.at(-1) instanceof NoSuchImage ? NoSuchImage : Error)(causes.map(messageOf).join('; '));
}
