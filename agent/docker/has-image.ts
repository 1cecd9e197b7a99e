import type { DockerApi } from './api.ts';
import { inspectImage } from './lookups.ts';
import { isBuiltFor } from './views.ts';

/** Only the containerd store lists `Manifests`, from API 1.47. */
interface ListedImage {
  Id: string;
  Manifests?:
    | { Available: boolean; ImageData?: { Platform: { os: string; architecture: string; variant?: string } } }[]
    | null;
}

/** For each of an image's variants that is built for this platform, whether the engine has its layers. */
async function variantsFor(api: DockerApi, id: string, platform: string): Promise<boolean[]> {
  const query = { all: true, manifests: true };
  const images = await api.call<ListedImage[]>({ method: 'GET', path: '/images/json', query });
  return (images.find(({ Id }) => Id === id)?.Manifests ?? []).flatMap(({ Available, ImageData }) => {
    const { os = '', architecture = '', variant } = ImageData?.Platform ?? {};
    return isBuiltFor({ Os: os, Architecture: architecture, Variant: variant }, platform) ? [Available] : [];
  });
}

/**
 * Whether a container can be made without a pull. The containerd store keeps several platforms' variants under one name,
 * and an inspection shows only the one that suits the host best. With no `platform`, a task wants the host's variant, and
 * takes another only if the image has none.
 */
export async function hasImage(
  api: DockerApi,
  image: string,
  hostPlatform: string,
  platform?: string,
): Promise<boolean> {
  const found = await inspectImage(api, image);
  if (!found) return false;
  if (isBuiltFor(found, platform ?? hostPlatform)) return true;
  const variants = await variantsFor(api, found.Id, platform ?? hostPlatform);
  return variants.length > 0 ? variants.includes(true) : platform === undefined;
}
