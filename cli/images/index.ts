import type { Completion } from '../local-stack.ts';

export const withImages: Completion = async (_session, local) => local;
