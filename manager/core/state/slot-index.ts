import type { Task } from './records.ts';
import { MultiMap } from './table.ts';

export type SlotTasks = readonly Task[];

/**
 * Gives a slot's kind, or undefined to leave the slot out. The result is cached, so it may depend only on the slot's
 * tasks, their nodes and the index's `basis`.
 */
export type Classify<Kind extends string> = (tasks: SlotTasks) => Kind | undefined;

/** A service's slots by kind. Within a kind, the slot that has had it for longest comes first. */
export interface SlotIndex<Kind extends string> {
  of(kind: Kind): ReadonlyMap<string, SlotTasks>;
  names(): IterableIterator<Kind>;
}

interface CachedIndex {
  basis: readonly unknown[];
  byKind: MultiMap<SlotTasks>;
  kinds: Map<string, string>;
  /** The slots that have changed since they were last classified. */
  stale: Set<string>;
}

/**
 * Keeps slot indexes up to date, so that a question about a whole service, such as whether a job's run is over, costs
 * only as much as the slots that have changed. Undoing a write marks its slot too, so a dry run or a failed commit
 * leaves no wrong count.
 */
export class SlotIndexes {
  private readonly slotsByService: MultiMap<SlotTasks>;
  private readonly byService = new MultiMap<CachedIndex>();

  constructor(slotsByService: MultiMap<SlotTasks>) {
    this.slotsByService = slotsByService;
  }

  /** The service's index of that name. It is rebuilt if any value in `basis` differs from the last call's. */
  of<Kind extends string>(service: string, name: string, basis: unknown[], classify: Classify<Kind>): SlotIndex<Kind> {
    const slots = this.slotsByService.of(service);
    let cached = this.byService.of(service).get(name);
    if (!cached || cached.basis.some((part, index) => part !== basis[index])) {
      cached = { basis, byKind: new MultiMap(), kinds: new Map(), stale: new Set(slots.keys()) };
      this.byService.move(name, cached, undefined, service);
    }
    const { byKind, kinds, stale } = cached;
    for (const slot of stale) {
      const tasks = slots.get(slot);
      const kind = tasks && classify(tasks);
      byKind.move(slot, tasks, kinds.get(slot), kind);
      if (kind === undefined) kinds.delete(slot);
      else kinds.set(slot, kind);
    }
    stale.clear();
    return byKind as SlotIndex<string> as SlotIndex<Kind>;
  }

  /** Marks a slot as changed in all of its service's indexes. */
  touch(service: string, slot: string): void {
    const slotIndexes = this.byService.of(service);
    if (slotIndexes.size === 0) return;
    for (const [name, { stale, kinds }] of slotIndexes) {
      stale.add(slot);
      // Drop an index that is no longer read, or `stale` would collect every slot that the service ever had.
      if (stale.size > this.slotsByService.of(service).size + kinds.size)
        this.byService.move(name, undefined, service, undefined);
    }
  }

  /** Drops a service's indexes, as when a deadline has passed that may have changed a slot's kind. */
  forget(service: string): void {
    this.byService.delete(service);
  }
}
