// Whether an image of the local engine is shipped to the manager.
import type { ImageAnswer } from '../../../shared/model/image.ts';
import { isSameRepository } from '../../../shared/model/image-reference.ts';
import { SINCE } from '../../../shared/protocol/gates.ts';
import { shortList } from '../../output/text.ts';
import type { LocalImage } from './docker.ts';

export interface Choice {
  /**
   * `shadowed` means that the registry has a different image of that name, which comes first. The manager warns if it
   * uses the registry's.
   */
  use: 'send' | 'shadowed' | 'registry';
  warning?: string;
}

/**
 * Decides whether the local image of this name is sent to the manager. `isInRegistry` is called only if the engine
 * doesn't say where the image came from and the manager couldn't ask the registry.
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
  const why = `${shortList(olderNodes)} would need agent ${SINCE.imageSupply} to take it`;
  return { use: 'registry', warning: `this machine's ${image} is not sent to the nodes: ${why}` };
}
