// The steps that prepare a stack on this machine before it is sent. `prepareStack` in stack.ts runs them.
import type { LocalStack } from '../compose/translate/draft.ts';
import type { Session } from '../context.ts';

/** Why a stack is being prepared. A plan builds and uploads nothing, and an offline plan has no cluster to ask. */
export type Purpose = 'deploy' | 'plan' | 'offline-plan';

/** Returns the stack with one kind of dependence on this machine resolved: its files, or its images. */
export type PrepareStep = (session: Session, local: LocalStack, purpose: Purpose) => Promise<LocalStack>;
