import type { StackSpec } from '../../shared/model/spec.ts';
import type { BuildSpec } from '../compose/build-spec.ts';
import type { LoadedProject } from '../compose/load.ts';
import type { Session } from './rollout.ts';

/** A stack as its files have it, with what only this machine can supply. */
export interface LocalStack {
  stack: StackSpec;
  /** The project's folder. */
  directory: string;
  /** For the contents that are yet to be read, and the places to blame. */
  project: Pick<LoadedProject, 'tree' | 'env'>;
  /** By the service's name in the file. */
  builds: Record<string, BuildSpec>;
  /** `--no-build`. */
  noBuild?: boolean;
  warnings: string[];
}

/** A plan builds and sends nothing, and one that is offline has no cluster to ask either. */
export type Purpose = 'deploy' | 'plan' | 'offline-plan';

export type Completion = (session: Session, local: LocalStack, purpose: Purpose) => Promise<LocalStack>;

/** Makes the stack one that a manager can run without this machine's files. */
export const completeStack: Completion = async (session, read, purpose) => {
  const [{ withProjectBinds }, { withImages }] = await Promise.all([
    import('./binds/index.ts'),
    import('./images/index.ts'),
  ]);
  const local = await withImages(session, await withProjectBinds(session, read, purpose), purpose);
  session.output.warn(local.warnings);
  return local;
};
