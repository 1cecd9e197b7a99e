import type { Task } from './records.ts';
import { Groups } from './table.ts';

export type SlotTasks = readonly Task[];

/** The kind that a slot is of, or nothing to leave it out. It may read the slot's tasks, their nodes and a basis. */
export type Classify<Kind extends string> = (tasks: SlotTasks) => Kind | undefined;

/** A service's slots by their kind. Within one, the slot that has been of it for longest comes first. */
export interface SlotIndex<Kind extends string> {
  of(kind: Kind): ReadonlyMap<string, SlotTasks>;
  names(): IterableIterator<Kind>;
}

interface Kept {
  basis: readonly unknown[];
  byKind: Groups<SlotTasks>;
  kinds: Map<string, string>;
  stale: Set<string>;
}

/**
 * Lets a decision about a whole service, such as whose turn it is or whether a run is over, look again only at the slots
 * that have changed. Writes and their undoing both mark a slot, so a plan or a failed commit leaves no wrong count.
 */
export class SlotIndexes {
  private readonly slotsByService: Groups<SlotTasks>;
  private readonly byService = new Groups<Kept>();

  constructor(slotsByService: Groups<SlotTasks>) {
    this.slotsByService = slotsByService;
  }

  /** One that is kept under that name is made anew if anything in `basis` is not what it was. */
  of<Kind extends string>(service: string, name: string, basis: unknown[], classify: Classify<Kind>): SlotIndex<Kind> {
    const slots = this.slotsByService.of(service);
    let kept = this.byService.of(service).get(name);
    if (!kept || kept.basis.some((part, index) => part !== basis[index])) {
      kept = { basis, byKind: new Groups(), kinds: new Map(), stale: new Set(slots.keys()) };
      this.byService.move(name, kept, undefined, service);
    }
    const { byKind, kinds, stale } = kept;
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

  touch(service: string, slot: string): void {
    const slotIndexes = this.byService.of(service);
    if (slotIndexes.size === 0) return;
    for (const [name, { stale, kinds }] of slotIndexes) {
      stale.add(slot);
      // Nobody asks for it any more, and it would remember every slot that there ever was.
      if (stale.size > this.slotsByService.of(service).size + kinds.size)
        this.byService.move(name, undefined, service, undefined);
    }
  }

  /** For when time may have changed a slot's kind. */
  forget(service: string): void {
    this.byService.delete(service);
  }
}
