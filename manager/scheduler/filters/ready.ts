import type { Filter } from '../filter.ts';

export const ready: Filter = {
  name: 'ready',
  kind: 'admission',
  summary: (nodes) => `${nodes} not available for new tasks`,
  prepare: (_spec, state) => ({
    passes: (node) =>
      node.status === 'ready' &&
      node.availability === 'active' &&
      node.engineLostAtMs === undefined &&
      state.presenceOf(node.id) !== 'silent',
  }),
};
