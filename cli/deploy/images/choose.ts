import { IMAGE_SUPPLY_SINCE, type ImageAnswer } from '../../../shared/model/image.ts';
import { isSameRepository } from '../../../shared/model/image-reference.ts';
import { shortList } from '../../output/text.ts';
import type { LocalImage } from './docker.ts';

export interface Choice {
  /** `shadowed`: the registry has another image of that name, which comes first. The manager says so if it takes that. */
  use: 'send' | 'shadowed' | 'registry';
  warning?: string;
}

/**
 * Whether the local engine's image of this name is sent to the manager. `isInRegistry` is asked only where the engine
 * doesn't say where the image came from, and the manager couldn't ask the registry.
 */
export async function choose(
  { id, origins }: LocalImage,
  { image, status, digest, olderNodes }: ImageAnswer,
  isInRegistry: () => Promise<boolean>,
): Promise<Choice> {
  const isPulled = origins?.some((origin) => isSameRepository(origin, image));
  if (status === 'found') return { use: isPulled === false && digest !== id ? 'shadowed' : 'registry' };
  if (status === 'unknown' && (isPulled ?? (await isInRegistry()))) return { use: 'registry' };
  if (olderNodes.length === 0) return { use: 'send' };
  const why = `${shortList(olderNodes)} would need agent ${IMAGE_SUPPLY_SINCE} to take it`;
  return { use: 'registry', warning: `this machine's ${image} is not sent to the nodes: ${why}` };
}
