import { parseConstraint } from '../../../shared/constraints/index.ts';
import type { Filter } from '../filter.ts';

export const constraints: Filter = {
  name: 'constraints',
  kind: 'eligibility',
  summary: (nodes) => `scheduling constraints not satisfied on ${nodes}`,
  prepare({ placement }) {
    const all = placement.constraints?.map(parseConstraint);
    return all && { passes: (node) => all.every((constraint) => constraint.holds(node)) };
  },
};
