import type { Service } from '../state/records.ts';
import type { State } from '../state/state.ts';

/** Looking at this many takes about ten milliseconds. */
export const PART_SLOTS = 4000;

/** A view that pauses where it yields, so that batches and other reads get their turns. The state may change meanwhile. */
export type Paced<Result> = Generator<void, Result>;

/** Visits the named services a few at a time, and skips those that have gone by their turn. None is split. */
export function* inParts(state: State, names: string[], visit: (services: Service[]) => void): Paced<void> {
  let [part, slots]: [Service[], number] = [[], 0];
  for (const name of names) {
    if (slots >= PART_SLOTS) {
      visit(part);
      [part, slots] = [[], 0];
      yield;
    }
    const service = state.services.get(name);
    if (service) part.push(service);
    slots += state.slotsByService.of(name).size;
  }
  visit(part);
}
