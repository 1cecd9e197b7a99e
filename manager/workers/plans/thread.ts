// The entry point of the thread that makes a large plan, on a copy of the state.
import { parentPort, workerData } from 'node:worker_threads';
import type { Plan } from '../../../shared/api/schemas.ts';
import type { StackSpec } from '../../../shared/model/spec.ts';
import { InputError, Refusal, type RefusalCode } from '../../../shared/util/errors.ts';
import type { Consent } from '../../core/commands/data-risks.ts';
import { planStack } from '../../core/plan/plan.ts';
import type { Presence } from '../../core/state/records.ts';
import { readState } from '../../store/codec.ts';
import type { Entry } from '../../store/store.ts';

export interface PlanRequest {
  entries: Entry[];
  /** By node id. Presence is never stored, so `entries` lacks it. */
  presences: [string, Presence][];
  nowMs: number;
  stack: StackSpec;
  consent: Consent;
}

/** An error loses its class between threads. One with a `code` is a Refusal, and one without is an InputError. */
export type PlanAnswer = { plan: Plan } | { message: string; code: RefusalCode | undefined };

async function answer({ entries, presences, nowMs, stack, consent }: PlanRequest): Promise<PlanAnswer> {
  const state = await readState({ range: async (prefix) => entries.filter(({ key }) => key.startsWith(prefix)) });
  for (const [id, presence] of presences) state.setPresence(id, presence);
  try {
    return { plan: planStack(state, nowMs, stack, undefined, consent) };
  } catch (error) {
    if (!(error instanceof InputError || error instanceof Refusal)) throw error;
    return { message: error.message, code: error instanceof Refusal ? error.code : undefined };
  }
}

parentPort?.postMessage(await answer(workerData as PlanRequest));
