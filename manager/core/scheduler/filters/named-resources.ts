import { deviceClaims, genericClaim } from '../../state/claims.ts';
import type { DeviceGrant } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { grantOf } from '../device-matching.ts';
import { holderNames } from '../explanations.ts';
import { type Check, EFFORT, type Filter, type Offer } from '../filter.ts';
import { countOf, isKindUnknown, type NamedResource, namedResourcesOf } from '../generic-resources.ts';
import { resources } from './resources.ts';

/** A resource that names a card is claimed as that card, so that no device request gets it too. */
function toGrant(kind: string, { id, card }: NamedResource): DeviceGrant {
  const resource = { kind, id };
  if (!card) return { id: `${kind}=${id}`, resource };
  return { ...grantOf(card), resource };
}

function checkOf(kind: string, amount: number, state: State): Check {
  /** The node's healthy resources, each card once. Undefined if they have no ids. */
  const usableOn = ({ node }: Offer): DeviceGrant[] | undefined => {
    const healthy = namedResourcesOf(node.fingerprint, kind)?.filter(({ card }) => card?.healthy !== false);
    return healthy && [...new Map(healthy.map((each) => toGrant(kind, each)).map((each) => [each.id, each])).values()];
  };
  const isFree = ({ taken }: Offer, { id }: DeviceGrant): boolean => !taken.has(deviceClaims(id).users);
  const freeOn = (offer: Offer): DeviceGrant[] | undefined => usableOn(offer)?.filter((each) => isFree(offer, each));
  const lostBy = (offer: Offer): DeviceGrant | undefined =>
    offer.held?.devices?.find(
      (grant) =>
        grant.resource?.kind === kind &&
        !(isFree(offer, grant) && usableOn(offer)?.some(({ resource }) => resource?.id === grant.resource?.id)),
    );
  return {
    kind: 'capacity',
    test(offer) {
      const { fingerprint } = offer.node;
      // The filter `resources` reports a kind that is unknown, or of which too few are left.
      if (isKindUnknown(fingerprint, kind)) return true;
      if (offer.held) return lostBy(offer) === undefined;
      const isShort = amount + (offer.taken.get(genericClaim(kind)) ?? 0) > countOf(fingerprint, kind);
      return isShort || (freeOn(offer)?.length ?? amount) >= amount;
    },
    explain(offer) {
      const lost = lostBy(offer);
      if (lost)
        return {
          message: `its ${kind} ${lost.resource?.id} is ${isFree(offer, lost) ? 'gone or unhealthy' : 'in use'}`,
        };
      const { id, name } = offer.node;
      const inUse = (usableOn(offer) ?? []).filter((each) => !isFree(offer, each));
      const claims = inUse.map((each) => deviceClaims(each.id).users);
      const others = inUse.length > 0 ? `used by ${holderNames(state, id, claims)}` : 'unhealthy';
      return {
        message: `needs ${amount} ${kind}, ${freeOn(offer)?.length} free; others are ${others}`,
        fix: { text: `free a ${kind} on ${name}`, effort: EFFORT.file, distance: 0.5 },
      };
    },
    grant(offer) {
      const free = freeOn(offer);
      return free && { devices: free.slice(0, amount) };
    },
  };
}

/** Where a node's generic resources have ids, gives each task its own. The filter `resources` only counts them. */
export const namedResources: Filter = {
  name: resources.name,
  summary: resources.summary,
  checks: ({ container: { reservations } }, state) =>
    Object.entries(reservations?.generic ?? {}).map(([kind, amount]) => checkOf(kind, amount, state)),
};
