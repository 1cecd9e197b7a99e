import type { ServiceView } from '../../../shared/api/schemas.ts';
import type { Port } from '../../../shared/model/network.ts';
import type { Service } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { stuckReason } from '../state/stuck.ts';
import { inParts, type Paced } from './parts.ts';
import { isServing, NO_MATCHING_NODE, Reasons } from './reasons.ts';
import { byName, type FilledSlot, matchesNoNode, slotsAtAGlance } from './slots.ts';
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
function runningImagesOf(
  state: State,
  { spec }: Service,
  settled: number,
  slots: FilledSlot[],
): Pick<ServiceView, 'runningImages'> {
  const images = new Set(settled > 0 ? [spec.container.image] : []);
  for (const { current, successor } of slots) {
    if (isServing(state, current)) images.add(current.spec.container.image);
    if (successor && isServing(state, successor)) images.add(successor.spec.container.image);
  }
  return [...images].some((image) => image !== spec.container.image) ? { runningImages: [...images].sort() } : {};
}

export function* serviceViews(state: State): Paced<ServiceView[]> {
  const views: ServiceView[][] = [];
  yield* inParts(state, [...state.services.keys()], (services) => views.push(viewsOfServices(state, services)));
  return views.flat().sort(byName);
}

export function viewsOfServices(state: State, services: Iterable<Service>): ServiceView[] {
  const reasons = new Reasons(state);
  return [...services].sort(byName).map((service) => {
    const { update, spec } = service;
    const { settled, others: slots } = slotsAtAGlance(state, service);
    const idle = slots.filter(({ current, successor }) => !isServing(state, current) && !isServing(state, successor));
    const stuck =
      idle.find((slot) => !isComplete(slot)) ??
      slots.find(({ successor }) => successor?.retry ?? successor?.unplacedAtMs);
    const otherwise = (): string | null =>
      settled === 0 && matchesNoNode(state, service, slots)
        ? NO_MATCHING_NODE
        : idle.length > 0 && !service.job
          ? 'it has completed'
          : null;
    const reason =
      stuckReason(state, service.name) ??
      (stuck ? (reasons.of(stuck.successor ?? stuck.current) ?? null) : otherwise());
    return {
      name: service.name,
      stack: service.stack,
      mode: service.mode,
      image: spec.container.image,
      ...runningImagesOf(state, service, settled, slots),
      desired: settled + slots.length,
      running: settled + slots.length - idle.length,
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
