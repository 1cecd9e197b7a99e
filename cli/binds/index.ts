import type { Completion } from '../local-stack.ts';

export const withProjectBinds: Completion = async (_session, local) => local;
