// The entry point of the thread that makes a large plan, on a copy of the state.
import { parentPort, workerData } from 'node:worker_threads';
import type { Plan, PlanRequest } from '../../../shared/api/schemas.ts';
import type { StackSpec } from '../../../shared/model/spec.ts';
import { InputError, Refusal, type RefusalCode } from '../../../shared/util/errors.ts';
import type { Consent } from '../../core/commands/data-risks.ts';
import type { Found } from '../../core/images/pinning.ts';
import { planChange, planStack } from '../../core/plan/plan.ts';
import type { Presence } from '../../core/state/records.ts';
import { readState } from '../../store/codec.ts';
import type { Entry } from '../../store/store.ts';

/** A deploy, or a change to what is deployed. */
export type PlanSubject =
  { stack: StackSpec; consent: Consent } | { change: PlanRequest; found?: Map<string, Found> | undefined };

export interface ThreadRequest {
  entries: Entry[];
  /** By node id. Presence is never stored, so `entries` lacks it. */
  presences: [string, Presence][];
  nowMs: number;
  subject: PlanSubject;
}

/** An error loses its class between threads. One with a `code` is a Refusal, and one without is an InputError. */
export type PlanAnswer = { plan: Plan } | { message: string; code: RefusalCode | undefined };

async function answer({ entries, presences, nowMs, subject }: ThreadRequest): Promise<PlanAnswer> {
  const state = await readState({ range: async (prefix) => entries.filter(({ key }) => key.startsWith(prefix)) });
  for (const [id, presence] of presences) state.setPresence(id, presence);
  try {
    if ('change' in subject) return { plan: planChange(state, nowMs, subject.change, subject.found) };
    return { plan: planStack(state, nowMs, subject.stack, undefined, subject.consent) };
  } catch (error) {
    if (!(error instanceof InputError || error instanceof Refusal)) throw error;
    return { message: error.message, code: error instanceof Refusal ? error.code : undefined };
  }
}

parentPort?.postMessage(await answer(workerData as ThreadRequest));
