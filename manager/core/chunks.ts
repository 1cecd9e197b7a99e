import { groupOf } from './scheduler/affinity/groups.ts';
import { companyOf, inPlacingOrder } from './scheduler/order.ts';
import { isPerNode } from './state/queries.ts';
import type { Service } from './state/records.ts';
import type { State } from './state/state.ts';
import type { Transaction } from './state/transaction.ts';

/** Deciding and storing this many takes some tens of milliseconds. A service or a project is never split. */
export const CHUNK_TASKS = 1000;

/** Where it goes hangs on the tasks of others, which have to be there in the same decision. */
function mindsOthers(state: State, { spec }: Service): boolean {
  return Boolean(spec.placement.near ?? spec.placement.awayFrom ?? spec.container.shares ?? groupOf(state, spec));
}

/** Nothing if the batch changes a service that was there before, since that has its own place in the order. */
function newServices(state: State): Service[] {
  const changes = state.journal.filter((change) => change.kind === 'service');
  const names = new Set(changes.flatMap(({ key, before }) => (before ? [] : [key])));
  if (changes.some(({ key }) => !names.has(key) || state.slotsByService.of(key).size > 0)) return [];
  return [...names].flatMap((name) => state.services.get(name) ?? []);
}

/**
 * Spreads the making of a large deploy's tasks over several batches, so that reads and heartbeats get their turns. The
 * services themselves are stored at once, and a manager that starts makes whatever tasks they lack.
 */
export class Chunks {
  private readonly state: State;
  private waiting: string[][] = [];

  constructor(state: State) {
    this.state = state;
  }

  get isEmpty(): boolean {
    return this.waiting.length === 0;
  }

  /** Between a batch's commands and its decisions: postpones what they brought, if that is much, and takes the next lot. */
  advance(tx: Transaction): void {
    const { state } = this;
    const chunks = this.split(newServices(state));
    for (const name of chunks.flat()) state.postponed.add(name);
    this.waiting.push(...chunks);
    for (const name of this.waiting.shift() ?? []) {
      state.postponed.delete(name);
      tx.work.services.add(name);
    }
  }

  /** Gives up the lots, and returns the services that were in them, for the caller to look at. */
  forget(): string[] {
    const names = this.waiting.flat();
    this.waiting = [];
    this.state.postponed.clear();
    return names;
  }

  /** In the order in which one decision would place them, so that the outcome is what a plan foretold. */
  private split(services: Service[]): string[][] {
    const { state } = this;
    const tasksOf = (service: Service): number => (isPerNode(service) ? state.nodes.size : service.replicas);
    const total = services.reduce((sum, service) => sum + tasksOf(service), 0);
    if (total <= CHUNK_TASKS || services.some((service) => mindsOthers(state, service))) return [];
    const chunks: string[][] = [];
    let tasks = Infinity;
    let company: object | undefined;
    for (const service of inPlacingOrder(state, services)) {
      tasks += tasksOf(service);
      if (tasks > CHUNK_TASKS && companyOf(state, service) !== company) {
        chunks.push([]);
        tasks = tasksOf(service);
      }
      company = companyOf(state, service);
      chunks.at(-1)?.push(service.name);
    }
    return chunks;
  }
}
