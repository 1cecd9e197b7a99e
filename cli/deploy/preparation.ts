import type { LocalStack } from '../compose/translate/draft.ts';
import type { Session } from '../context.ts';

/** A plan builds and sends nothing, and one that is offline has no cluster to ask either. */
export type Purpose = 'deploy' | 'plan' | 'offline-plan';

export type Completion = (session: Session, local: LocalStack, purpose: Purpose) => Promise<LocalStack>;
