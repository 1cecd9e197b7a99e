import type { ServiceView } from '../../shared/api.ts';
import type { Port } from '../../shared/model/spec.ts';
import type { State } from '../state/state.ts';
import { isServing, Reasons } from './reasons.ts';
import { byName, desiredSlots } from './slots.ts';

export const NO_MATCHING_NODE = 'no available node matches this global service';

function formatPort({ hostIp, published, publishedEnd, target, protocol }: Port): string {
  const host = publishedEnd === undefined ? published : `${published}-${publishedEnd}`;
  const address = hostIp?.includes(':') ? `[${hostIp}]` : hostIp;
  const prefix = address ? `${address}:${host ?? ''}:` : host === undefined ? '' : `${host}:`;
  return `${prefix}${target}/${protocol}`;
}

export function serviceViews(state: State): ServiceView[] {
  const reasons = new Reasons(state);
  return [...state.services.values()].sort(byName).map((service) => {
    const slots = desiredSlots(state, service);
    const idle = slots.filter(({ current, successor }) => !isServing(state, current) && !isServing(state, successor));
    const stuck = idle[0] ?? slots.find(({ successor }) => successor?.retry ?? successor?.unplacedAtMs);
    const unmatched = service.mode === 'global' && slots.length === 0 ? NO_MATCHING_NODE : null;
    return {
      name: service.name,
      stack: service.stack,
      mode: service.mode,
      image: service.spec.container.image,
      desired: slots.length,
      running: slots.length - idle.length,
      labels: service.labels,
      imageDigest: null,
      update: null,
      job: null,
      ports: service.spec.container.ports?.map(formatPort) ?? [],
      reason: stuck ? (reasons.of(stuck.successor ?? stuck.current) ?? null) : unmatched,
    };
  });
}
