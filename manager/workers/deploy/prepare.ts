// The I/O that comes before a deploy or a plan. A command can't wait, so each step here asks what it needs to and hands
// its results to the command.
import type { RegistryLogins } from '../../../shared/model/image.ts';
import type { StackSpec } from '../../../shared/model/spec.ts';
import type { Consent } from '../../core/commands/data-risks.ts';
import type { Transaction } from '../../core/state/transaction.ts';
import type { RegistryLookUp } from '../images/look-up.ts';
import type { ImageStore } from '../images/store.ts';
import type { InventoryWorker } from '../inventory.ts';
import type { WorkerContext } from '../run.ts';
import type { Vault } from '../secrets/vault.ts';
import { withDeployed } from './deployed.ts';
import { sealFiles } from './files.ts';
import { resolveImages } from './images.ts';
import { findData, type SurveyStack, surveyor } from './inventory.ts';

export interface DeployParts extends Pick<WorkerContext, 'loop' | 'dispatcher'> {
  vault: Vault;
  inventory: InventoryWorker;
  imageStore: Pick<ImageStore, 'has' | 'recheck' | 'sweep' | 'volumes'>;
  registries: Pick<RegistryLookUp, 'forDeploy' | 'confirm' | 'volumes' | 'isOff'>;
}

export interface StepParts extends DeployParts {
  surveyStack: SurveyStack;
  /** The registry logins that came with the deploy. */
  logins: RegistryLogins;
}

/** A stack after one or all of the steps, with what they found. */
export interface Preparation {
  stack: StackSpec;
  warnings?: string[];
  /** What the nodes have said that bears on the deploy's risks to data. */
  consent?: Consent;
  /** Writes the findings to the state. It runs in the deploy's own command, ahead of the deploy. A plan undoes it. */
  record?(tx: Transaction): void;
}

/** `findData` comes last, so that its check for a second writer is as recent as it can be. */
const STEPS: ((parts: StepParts, stack: StackSpec) => Promise<Preparation>)[] = [
  withDeployed,
  sealFiles,
  resolveImages,
  findData,
];

export async function prepareStack(
  parts: DeployParts,
  { logins = {}, ...sent }: StackSpec,
): Promise<Required<Preparation>> {
  const done: Preparation[] = [];
  const stepParts = { ...parts, surveyStack: surveyor(parts), logins };
  for (const step of STEPS) done.push(await step(stepParts, done.at(-1)?.stack ?? sent));
  return {
    stack: done.at(-1)?.stack ?? sent,
    warnings: done.flatMap(({ warnings = [] }) => warnings),
    consent: Object.assign({}, ...done.map(({ consent }) => consent)),
    record(tx) {
      for (const { record } of done) record?.(tx);
    },
  };
}
