import type { ServiceView } from '../../shared/api.ts';
import type { Port } from '../../shared/model/network.ts';
import type { Service } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { isServing, NO_MATCHING_NODE, Reasons } from './reasons.ts';
import { byName, desiredSlots, type FilledSlot, matchesNoNode } from './slots.ts';
import { updateMessage } from './updates.ts';

function formatPort({ hostIp, published, publishedEnd, target, protocol }: Port): string {
  const host = publishedEnd === undefined ? published : `${published}-${publishedEnd}`;
  const address = hostIp?.includes(':') ? `[${hostIp}]` : hostIp;
  const prefix = address ? `${address}:${host ?? ''}:` : host === undefined ? '' : `${host}:`;
  return `${prefix}${target}/${protocol}`;
}

const isComplete = ({ current }: FilledSlot): boolean => current.status.state === 'complete';
const timeOf = (ms: number | undefined): string | null => (ms === undefined ? null : new Date(ms).toISOString());

function jobView({ job, schedule }: Service, slots: FilledSlot[]): ServiceView['job'] {
  if (!job) return null;
  return {
    schedule: schedule?.cron ?? null,
    ...(schedule?.timezone && { timezone: schedule.timezone }),
    nextRunAt: timeOf(job.nextAtMs),
    completed: slots.filter(isComplete).length,
    lastResult: job.last?.result ?? null,
    lastRunAt: timeOf(job.last?.atMs),
  };
}

/** During an update, and for good after one that was paused, the service's own image says nothing of what runs. */
function runningImagesOf(state: State, { spec }: Service, slots: FilledSlot[]): Pick<ServiceView, 'runningImages'> {
  const images = new Set<string>();
  for (const { current, successor } of slots) {
    if (isServing(state, current)) images.add(current.spec.container.image);
    if (successor && isServing(state, successor)) images.add(successor.spec.container.image);
  }
  return [...images].some((image) => image !== spec.container.image) ? { runningImages: [...images].sort() } : {};
}

export function serviceViews(state: State): ServiceView[] {
  return viewsOfServices(state, state.services.values());
}

export function viewsOfServices(state: State, services: Iterable<Service>): ServiceView[] {
  const reasons = new Reasons(state);
  return [...services].sort(byName).map((service) => {
    const { update, spec } = service;
    const slots = desiredSlots(state, service);
    const idle = slots.filter(({ current, successor }) => !isServing(state, current) && !isServing(state, successor));
    const stuck =
      idle.find((slot) => !isComplete(slot)) ??
      slots.find(({ successor }) => successor?.retry ?? successor?.unplacedAtMs);
    const otherwise = matchesNoNode(state, service, slots)
      ? NO_MATCHING_NODE
      : idle.length > 0 && !service.job
        ? 'it has completed'
        : null;
    const reason = stuck ? (reasons.of(stuck.successor ?? stuck.current) ?? null) : otherwise;
    return {
      name: service.name,
      stack: service.stack,
      mode: service.mode,
      image: spec.container.image,
      ...runningImagesOf(state, service, slots),
      desired: slots.length,
      running: slots.length - idle.length,
      labels: service.labels,
      ports: spec.container.ports?.map(formatPort) ?? [],
      reason,
      imageDigest: spec.imageDigest ?? null,
      update: update
        ? {
            kind: update.kind,
            state: update.state,
            message: updateMessage(service) ?? (update.state === 'blocked' ? reason : null),
          }
        : null,
      job: jobView(service, slots),
    };
  });
}
