import type { LocalStack } from '../compose/translate/draft.ts';
import type { Session } from './rollout.ts';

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
