import type { Spec } from '../state/records.ts';

/** The image as an agent is to ask its engine for it. */
export function imageReferenceOf({ imageDigest, container: { image } }: Spec): string {
  return imageDigest && !image.includes('@') ? `${image}@${imageDigest}` : image;
}
