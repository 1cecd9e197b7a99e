import { once } from 'node:events';
import { join } from 'node:path';
import { setImmediate as nextTick } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import type { Plan, PlanRequest } from '../../../shared/api/schemas.ts';
import type { StackSpec } from '../../../shared/model/spec.ts';
import { PROGRAM_ROOT } from '../../../shared/program/files.ts';
import { InputError, Refusal } from '../../../shared/util/errors.ts';
import { KeyedMutex } from '../../../shared/util/keyed-mutex.ts';
import type { Found } from '../../core/images/pinning.ts';
import { planChange, planStack } from '../../core/plan/plan.ts';
import { isPerNode } from '../../core/state/queries.ts';
import { Random } from '../../core/state/random.ts';
import type { State } from '../../core/state/state.ts';
import { Transaction } from '../../core/state/transaction.ts';
import { entriesOf } from '../../store/codec.ts';
import type { Entry } from '../../store/store.ts';
import type { Preparation } from '../deploy/prepare.ts';
import type { WorkerContext } from '../run.ts';
import type { PlanAnswer, PlanSubject, ThreadRequest } from './thread.ts';

/** The largest plan that is made on the main thread, in tasks. Planning this many takes about a quarter of a second. */
const MAX_COST_IN_PLACE = 5000;
/** In tasks: what a service costs by itself, and for each node that may refuse it. */
const SERVICE_COST = { own: 10, perNode: 0.1 };
/** The state is copied for the thread in pieces of this many records, with other work in between. */
const ENTRIES_AT_ONCE = 2000;

function costOf(state: State, { name: stack, services }: StackSpec): number {
  const { size } = state.nodes;
  const deployed = [...state.servicesByStack.of(stack).keys()].map((name) => state.slotsByService.of(name).size);
  const wanted = services.map(
    (service) => (isPerNode(service) ? size : (service.replicas ?? 1)) + SERVICE_COST.own + SERVICE_COST.perNode * size,
  );
  return [...deployed, ...wanted].reduce((sum, cost) => sum + cost, 0);
}

/** The plan of a change looks at every service. */
function costOfChange({ tasks, services }: State, change: PlanRequest): number {
  const added = change.action === 'scale' ? Object.values(change.replicas) : [];
  return added.reduce((sum, count) => sum + count, tasks.size + services.size * SERVICE_COST.own);
}

/** Makes plans. A large plan is made in another thread, one at a time, so that the manager goes on answering. */
export class Planner {
  private readonly parts: Pick<WorkerContext, 'loop' | 'stopping'>;
  private readonly mutex = new KeyedMutex();

  constructor(parts: Pick<WorkerContext, 'loop' | 'stopping'>) {
    this.parts = parts;
  }

  async plan(prepared: Required<Preparation>): Promise<Plan> {
    const { stack, record, consent } = prepared;
    const small = await this.parts.loop.read((state, nowMs) =>
      costOf(state, stack) > MAX_COST_IN_PLACE ? undefined : planStack(state, nowMs, stack, record, consent),
    );
    return small ?? this.mutex.take('thread', () => this.inThread({ stack, consent }, record));
  }

  async planChange(change: PlanRequest, found?: Map<string, Found>): Promise<Plan> {
    const small = await this.parts.loop.read((state, nowMs) =>
      costOfChange(state, change) > MAX_COST_IN_PLACE ? undefined : planChange(state, nowMs, change, found),
    );
    return small ?? this.mutex.take('thread', () => this.inThread({ change, found }));
  }

  private async requestFor(subject: PlanSubject, record: Preparation['record'] | undefined): Promise<ThreadRequest> {
    const { snapshot, ...rest } = await this.parts.loop.read((state, nowMs) => {
      try {
        record?.(new Transaction(state, nowMs, new Random('plan'), true));
        const presences: ThreadRequest['presences'] = [...state.nodes.keys()].map((id) => [id, state.presenceOf(id)]);
        return { snapshot: entriesOf(state), presences, nowMs };
      } finally {
        state.rollBack(0);
      }
    });
    const entries: Entry[] = [];
    for (const entry of snapshot) if (entries.push(entry) % ENTRIES_AT_ONCE === 0) await nextTick();
    return { ...rest, entries, subject };
  }

  private async inThread(subject: PlanSubject, record?: Preparation['record']): Promise<Plan> {
    // A thread can load only compiled code, whether this file runs from its source, from dist/ or from the bundle.
    const workerData = await this.requestFor(subject, record);
    const thread = new Worker(join(PROGRAM_ROOT, 'dist/manager/workers/plans/thread.js'), { workerData, execArgv: [] });
    try {
      const [answer] = (await once(thread, 'message', { signal: this.parts.stopping })) as [PlanAnswer];
      if ('plan' in answer) return answer.plan;
      throw answer.code ? new Refusal(answer.code, answer.message) : new InputError(answer.message);
    } finally {
      await thread.terminate();
    }
  }
}
