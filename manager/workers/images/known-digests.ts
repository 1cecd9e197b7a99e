// A digest's platforms never change, so a registry is asked for them only once.
import { referenceOf } from '../../../shared/model/image-reference.ts';
import type { State } from '../../core/state/state.ts';
import type { ImageFacts } from '../registry/index.ts';

const MAX_REMEMBERED = 5000;

/** The repository is part of it, since a digest that one repository has says nothing of another. */
export function digestKey(image: string, digest: string): string {
  const { registry, repository } = referenceOf(image) ?? {};
  return `${registry}/${repository}@${digest}`;
}

/** The platforms of what the services run, by `digestKey`. These outlast a restart of the manager. */
export function deployedDigests(state: State): Map<string, string[]> {
  const deployed = new Map<string, string[]>();
  for (const { spec } of state.services.values()) {
    const platforms = spec.placement.imagePlatforms;
    if (spec.imageDigest && platforms) deployed.set(digestKey(spec.container.image, spec.imageDigest), platforms);
  }
  return deployed;
}

/** What the latest look-ups have found, such as a plan's image, or a newer one that no deploy has moved to. */
export class KnownDigests {
  private readonly platforms = new Map<string, string[]>();

  get(image: string, digest: string): string[] | undefined {
    return this.platforms.get(digestKey(image, digest));
  }

  add(image: string, { digest, platforms }: ImageFacts): void {
    const key = digestKey(image, digest);
    this.platforms.delete(key);
    this.platforms.set(key, platforms);
    const [oldest] = this.platforms.keys();
    if (oldest && this.platforms.size > MAX_REMEMBERED) this.platforms.delete(oldest);
  }
}
