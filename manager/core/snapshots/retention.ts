// Which snapshots are forgotten. restic's own rules go by single snapshots, and could keep half of a set.
import type { SnapshotConfig } from '../../../shared/model/copies.ts';
import type { State } from '../state/state.ts';
import { type Contents, type SnapshotSet, setsBySlot } from './sets.ts';

type Keep = NonNullable<SnapshotConfig['keep']>;

const DEFAULT_KEEP: Keep = { daily: 7, weekly: 4, monthly: 6 };
/** For this long a snapshot that a user asked for is kept, and takes no other's place. `keep.last` overrides that. */
const MANUAL_KEPT_MS = 48 * 3_600_000;

const DAY_MS = 86_400_000;

/** Each rule's period for a time, given as `2026-01-31 08`. Weeks begin on Monday, and 1970 began on a Thursday. */
const PERIODS: Record<Exclude<keyof Keep, 'last'>, (hour: string) => string | number> = {
  hourly: (hour) => hour,
  daily: (hour) => hour.slice(0, 10),
  weekly: (hour) => Math.floor((Date.parse(hour.slice(0, 10)) / DAY_MS + 3) / 7),
  monthly: (hour) => hour.slice(0, 7),
  yearly: (hour) => hour.slice(0, 4),
};

/** Keeps the newest set of each of the latest periods that have one, so nothing ages out while snapshots fail. */
function keptOf(oldestFirst: SnapshotSet[], keep: Keep, hourOf: (ms: number) => string, nowMs: number): SnapshotSet[] {
  const isRecentManual = ({ isManual, atMs }: SnapshotSet): boolean =>
    isManual && keep.last === undefined && nowMs - atMs < MANUAL_KEPT_MS;
  const counted = oldestFirst.filter((set) => !isRecentManual(set));
  const byRule = Object.entries(PERIODS).flatMap(([rule, periodOf]) => {
    const count = keep[rule as keyof Keep];
    return count ? [...new Map(counted.map((set) => [periodOf(hourOf(set.atMs)), set])).values()].slice(-count) : [];
  });
  return [...oldestFirst.slice(-(keep.last || 1)), ...oldestFirst.filter(isRecentManual), ...byRule];
}

/**
 * The ids of the restic snapshots to forget, while no run is saving any. Another cluster's stay, and so do those of a
 * service that is no longer deployed or has snapshots off.
 */
export function idsToForget(state: State, contents: Contents, nowMs: number): string[] {
  const isOwn = ({ cluster }: { cluster: string }): boolean => cluster === state.cluster.id;
  const { format: hourOf } = new Intl.DateTimeFormat('sv', {
    timeZone: state.snapshots.settings?.timezone,
    dateStyle: 'short',
    timeStyle: 'short',
  });
  const keptBy = (sets: SnapshotSet[], keep: Keep = {}): SnapshotSet[] => {
    const isGiven = Object.values(keep).some((count) => count !== undefined);
    return keptOf(sets, isGiven ? keep : DEFAULT_KEEP, (ms) => hourOf(ms).slice(0, 13), nowMs);
  };
  const own = contents.sets.filter(isOwn);
  const kept = new Set(keptBy(own.filter(({ node }) => node === undefined)));
  for (const [slot, sets] of setsBySlot(own, () => true)) {
    const service = state.services.get(slot.split('/')[0]);
    for (const set of service && service.snapshot !== false ? keptBy(sets, service.snapshot?.keep) : sets)
      kept.add(set);
  }
  const needed = new Set([...kept].flatMap(({ images }) => images));
  const dropped = [...own.filter((set) => !kept.has(set)), ...contents.incomplete.filter(isOwn)];
  return [
    ...dropped.flatMap(({ parts }) => parts),
    ...contents.images.filter((saved) => isOwn(saved) && !needed.has(saved.image)),
  ].map(({ resticId }) => resticId);
}
