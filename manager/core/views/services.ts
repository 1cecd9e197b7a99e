// The rows of `berth ls`, and how a view of many services is read without holding up the loop.

import type { ServiceView } from '../../../shared/api/schemas.ts';
import type { Port } from '../../../shared/model/network.ts';
import { byName } from '../../../shared/util/text.ts';
import { brokenPathReasons } from '../network/links.ts';
import { nodeNameOf } from '../state/find.ts';
import { isPerNode, isStopped, stoppedReason } from '../state/queries.ts';
import type { Service } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { stuckReason } from '../state/stuck.ts';
import { isServing, NO_MATCHING_NODE, Reasons, updateMessage } from './reasons.ts';
import { type FilledSlot, matchesNoNode, summarizeSlots } from './slots.ts';
import { standbyView } from './standbys.ts';

/** How many slots a view reads before it yields. This many take about ten milliseconds. */
export const PART_SLOTS = 4000;

/**
 * A view that yields now and then, so that the loop can run batches and other reads. The state may change at each
 * yield.
 */
export type Paced<Result> = Generator<void, Result>;

/**
 * Visits the named services in chunks, and yields between them. It skips services that are removed meanwhile, and never
 * splits one.
 */
export function* inBatches(state: State, names: string[], visit: (services: Service[]) => void): Paced<void> {
  let chunk: Service[] = [];
  let slots = 0;
  for (const name of names) {
    if (slots >= PART_SLOTS) {
      visit(chunk);
      chunk = [];
      slots = 0;
      yield;
    }
    const service = state.services.get(name);
    if (service) chunk.push(service);
    slots += state.slotsByService.of(name).size;
  }
  visit(chunk);
}

export function formatPort({ hostIp, published, publishedEnd, target, protocol }: Port): string {
  const host = publishedEnd === undefined ? published : `${published}-${publishedEnd}`;
  const address = hostIp?.includes(':') ? `[${hostIp}]` : hostIp;
  const prefix = address ? `${address}:${host ?? ''}:` : host === undefined ? '' : `${host}:`;
  return `${prefix}${target}/${protocol}`;
}

const isComplete = ({ current }: FilledSlot): boolean => current.status.state === 'complete';
const timeOf = (ms: number | undefined): string | null => (ms === undefined ? null : new Date(ms).toISOString());

function jobView({ job, schedule, stoppedAtMs }: Service, slots: FilledSlot[]): ServiceView['job'] {
  if (!job) return null;
  return {
    schedule: schedule?.cron ?? null,
    ...(schedule?.timezone && { timezone: schedule.timezone }),
    nextRunAt: stoppedAtMs === undefined ? timeOf(job.nextAtMs) : null,
    completed: slots.filter(isComplete).length,
    lastResult: job.last?.result ?? null,
    lastRunAt: timeOf(job.last?.atMs),
  };
}

/**
 * The images that are serving, if any differs from the spec's. That is so during an update, and for as long as one is
 * paused.
 */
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

function movesByService(state: State): Map<string, ServiceView['move']> {
  const moves = new Map<string, ServiceView['move']>();
  for (const { services, fromNodeId, toNodeId, staged } of state.volumes.tables.volumeMove.values()) {
    const [from, to] = [nodeNameOf(state, fromNodeId), nodeNameOf(state, toNodeId)];
    for (const name of services)
      moves.set(name, { kind: staged?.kind ?? 'move', from, to, step: staged?.step ?? 'stopping' });
  }
  return moves;
}

export function* serviceViews(state: State, nowMs: () => number): Paced<ServiceView[]> {
  const views: ServiceView[][] = [];
  yield* inBatches(state, [...state.services.keys()], (services) =>
    views.push(viewsOfServices(state, services, nowMs())),
  );
  return views.flat().sort(byName);
}

export function viewsOfServices(state: State, services: Iterable<Service>, nowMs: number): ServiceView[] {
  const reasons = new Reasons(state);
  const brokenPaths = brokenPathReasons(state);
  const moves = movesByService(state);
  return [...services].sort(byName).map((service) => {
    const { update, spec } = service;
    const { settled, others: slots } = summarizeSlots(state, service);
    const idle = slots.filter(({ current, successor }) => !isServing(state, current) && !isServing(state, successor));
    const stuck =
      idle.find((slot) => !isComplete(slot)) ??
      slots.find(({ successor }) => successor?.retry ?? successor?.unplacedAtMs);
    const otherwise = (): string | null => {
      if (settled === 0 && matchesNoNode(state, service, slots)) return NO_MATCHING_NODE;
      return idle.length > 0 && !service.job ? 'it has completed' : null;
    };
    const reason =
      stuckReason(state, service.name) ??
      stoppedReason(service) ??
      (stuck ? (reasons.of(stuck.successor ?? stuck.current) ?? null) : otherwise());
    return {
      name: service.name,
      stack: service.stack,
      mode: service.mode,
      image: spec.container.image,
      ...runningImagesOf(state, service, settled, slots),
      replicas: isPerNode(service) ? null : service.replicas,
      stopped: isStopped(service),
      desired: isStopped(service) ? 0 : settled + slots.length,
      running: settled + slots.length - idle.length,
      labels: service.labels,
      ports: spec.container.ports?.map(formatPort) ?? [],
      reason: reason ?? brokenPaths.get(service.name) ?? null,
      imageDigest: spec.imageDigest ?? null,
      update: update
        ? {
            kind: update.kind,
            state: update.state,
            message: updateMessage(service) ?? (update.state === 'blocked' ? reason : null),
          }
        : null,
      job: jobView(service, slots),
      standby: standbyView(state, service, nowMs),
      move: moves.get(service.name) ?? null,
    };
  });
}
