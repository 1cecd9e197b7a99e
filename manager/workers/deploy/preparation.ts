import type { StackSpec } from '../../../shared/model/spec.ts';
import type { ApiParts } from '../../api/context.ts';
import type { Consent } from '../../core/commands/data-risks.ts';
import type { Transaction } from '../../core/state/transaction.ts';
import { withImageFacts } from '../images/resolve.ts';
import { withInventory } from '../inventory/refresh.ts';
import { withSealedFiles } from '../secrets/seal.ts';

/** A stack after the I/O that has to come before its deploy or its plan. */
export interface Preparation {
  stack: StackSpec;
  warnings?: string[];
  /** What the nodes have said that bears on the deploy's risks. */
  consent?: Consent;
  /** Runs in the same command as the deploy, ahead of it. A plan undoes it. */
  record?(tx: Transaction): void;
}

const STEPS: ((parts: ApiParts, stack: StackSpec) => Promise<Preparation>)[] = [
  withSealedFiles,
  withImageFacts,
  withInventory,
];

export async function prepareStack(parts: ApiParts, sent: StackSpec): Promise<Required<Preparation>> {
  const done: Preparation[] = [];
  for (const step of STEPS) done.push(await step(parts, done.at(-1)?.stack ?? sent));
  return {
    stack: done.at(-1)?.stack ?? sent,
    warnings: done.flatMap(({ warnings = [] }) => warnings),
    consent: Object.assign({}, ...done.map(({ consent }) => consent)),
    record(tx) {
      for (const { record } of done) record?.(tx);
    },
  };
}
