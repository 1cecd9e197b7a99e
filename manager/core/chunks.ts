import { groupOf } from './scheduler/affinity/groups.ts';
import { inPlacingOrder, projectOrGroupOf } from './scheduler/order.ts';
import { isPerNode } from './state/queries.ts';
import type { Service } from './state/records.ts';
import type { State } from './state/state.ts';
import type { Transaction } from './state/transaction.ts';

/**
 * The tasks in one chunk. Deciding and storing them takes tens of milliseconds. A service or project is never split.
 */
export const CHUNK_TASKS = 1000;

/** Whether a service's placement depends on other services' tasks, which must then be made in the same decision. */
function dependsOnOtherTasks(state: State, { spec }: Service): boolean {
  return Boolean(spec.placement.near ?? spec.placement.awayFrom ?? spec.container.shares ?? groupOf(state, spec));
}

/**
 * The services that the batch created. There are none if it also changed an existing service, since chunks would upset
 * the order of placement.
 */
function newServices(state: State): Service[] {
  const changes = state.journal.filter((change) => change.kind === 'service');
  const names = new Set(changes.flatMap(({ key, before }) => (before ? [] : [key])));
  if (changes.some(({ key }) => !names.has(key) || state.slotsByService.of(key).size > 0)) return [];
  return [...names].flatMap((name) => state.services.get(name) ?? []);
}

/**
 * Spreads the making of a large deploy's tasks over several batches, so that reads and heartbeats are served in
 * between. The services themselves are stored at once, and a manager that starts makes whatever tasks they lack.
 */
export class Chunks {
  /** The services of the chunks that are waiting. */
  readonly postponed = new Set<string>();
  private readonly state: State;
  private waiting: string[][] = [];

  constructor(state: State) {
    this.state = state;
  }

  get isEmpty(): boolean {
    return this.waiting.length === 0;
  }

  /**
   * Call this between a batch's commands and its decisions. It postpones a large deploy, and releases the next chunk.
   */
  advance(tx: Transaction): void {
    const chunks = this.split(newServices(this.state));
    for (const name of chunks.flat()) this.postponed.add(name);
    this.waiting.push(...chunks);
    for (const name of this.waiting.shift() ?? []) {
      this.postponed.delete(name);
      tx.work.services.add(name);
    }
    tx.postponed = this.postponed;
  }

  /** Drops the waiting chunks, and returns their services for the caller to decide on. */
  forget(): string[] {
    const names = this.waiting.flat();
    this.waiting = [];
    this.postponed.clear();
    return names;
  }

  /** Keeps the order in which one decision would place the services, so that the outcome matches the plan. */
  private split(services: Service[]): string[][] {
    const { state } = this;
    const tasksOf = (service: Service): number => (isPerNode(service) ? state.nodes.size : service.replicas);
    const total = services.reduce((sum, service) => sum + tasksOf(service), 0);
    if (total <= CHUNK_TASKS || services.some((service) => dependsOnOtherTasks(state, service))) return [];
    const chunks: string[][] = [];
    let tasks = Infinity;
    let owner: object | undefined;
    for (const service of inPlacingOrder(state, services)) {
      tasks += tasksOf(service);
      if (tasks > CHUNK_TASKS && projectOrGroupOf(state, service) !== owner) {
        chunks.push([]);
        tasks = tasksOf(service);
      }
      owner = projectOrGroupOf(state, service);
      chunks.at(-1)?.push(service.name);
    }
    return chunks;
  }
}
