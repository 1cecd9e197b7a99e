// What a node has of each kind of generic resource. As in Swarm, a kind is either a bare count or a list of ids.
import type { Device, Fingerprint } from '../../../shared/model/node.ts';
import { entryOf, isUnknown } from './facts.ts';

/** The kind by which Swarm's users reserve a GPU. On a node that doesn't declare it, it means the cards that were found. */
const NVIDIA_GPU = 'NVIDIA-GPU';

/** Swarm's users name a card by its UUID, or by the start of that. */
const CARD_ID = /^(GPU|MIG)-[0-9a-f]{8}/i;

/** One generic resource that has an id. */
export interface NamedResource {
  id: string;
  /** The GPU that the id names, if any. */
  card: Device | undefined;
}

function cardsOf({ devices = [] }: Fingerprint): Device[] {
  return devices.filter(({ vendor, type }) => vendor === 'nvidia' && type === 'gpu');
}

function meansFoundCards(fingerprint: Fingerprint, kind: string): boolean {
  return kind === NVIDIA_GPU && entryOf(fingerprint.genericResources, kind) === undefined;
}

export function countOf(fingerprint: Fingerprint, kind: string): number {
  if (meansFoundCards(fingerprint, kind)) return cardsOf(fingerprint).length;
  return entryOf(fingerprint.genericResources, kind) ?? 0;
}

/** Undefined if the node has the kind only as a count. */
export function namedResourcesOf(fingerprint: Fingerprint, kind: string): NamedResource[] | undefined {
  if (meansFoundCards(fingerprint, kind)) return cardsOf(fingerprint).map((card) => ({ id: card.id, card }));
  return entryOf(fingerprint.namedResources, kind)?.map((id) => ({
    id,
    card: CARD_ID.test(id) ? cardsOf(fingerprint).find((card) => card.id.startsWith(id)) : undefined,
  }));
}

/** Whether a probe on which the kind depends has failed, or has yet to answer. */
export function isKindUnknown(fingerprint: Fingerprint, kind: string): boolean {
  if (isUnknown(fingerprint, 'genericResources')) return true;
  const namesCards =
    meansFoundCards(fingerprint, kind) || entryOf(fingerprint.namedResources, kind)?.some((id) => CARD_ID.test(id));
  return namesCards === true && isUnknown(fingerprint, 'devices.nvidia');
}
