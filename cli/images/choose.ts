import { referenceOf } from '../../shared/image-reference.ts';
import { IMAGE_SUPPLY_SINCE, type ImageAnswer } from '../../shared/model/image.ts';
import { shortList } from '../output/text.ts';
import type { LocalImage } from './docker.ts';

export interface Choice {
  ships: boolean;
  warning?: string;
}

function wasPulled(name: string, { repoDigests }: LocalImage): boolean {
  const own = referenceOf(name);
  return repoDigests
    .map(referenceOf)
    .some((other) => other?.registry === own?.registry && other?.repository === own?.repository);
}

/** Whether the local engine's image of this name goes to the nodes. The registry's comes first, and no swap is silent. */
export function choose(local: LocalImage, { image, status, digest, cause, olderNodes }: ImageAnswer): Choice {
  const isPulled = wasPulled(image, local);
  if (status === 'found') {
    if (isPulled || digest === local.id) return { ships: false };
    const way = 'push it, or set "pull_policy: never" to send it';
    return { ships: false, warning: `the nodes run the registry's ${image}, and not this machine's; ${way}` };
  }
  if (status === 'unknown' && isPulled) return { ships: false };
  if (olderNodes.length > 0) {
    const why = `${shortList(olderNodes)} would need agent ${IMAGE_SUPPLY_SINCE} to take it`;
    return { ships: false, warning: `this machine's ${image} is not sent to the nodes: ${why}` };
  }
  return {
    ships: true,
    warning: `the nodes get ${image} from this machine's engine, and not from a registry (${cause})`,
  };
}
