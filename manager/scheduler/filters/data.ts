import { hasLocalData } from '../../state/queries.ts';
import { EFFORT, type Filter } from '../filter.ts';

/** A release that fails on the node of its data has to fail, rather than start on an empty volume elsewhere. */
export const data: Filter = {
  name: 'data',
  looksAcrossNodes: true,
  summary: (nodes) => `its data is not on ${nodes}`,
  checks: (spec) =>
    hasLocalData(spec)
      ? [
          {
            kind: 'admission',
            test: ({ node, dataNode }) => dataNode === undefined || dataNode.id === node.id,
            explain: ({ dataNode }) => ({
              message: `its data is on ${dataNode?.name}`,
              fix: {
                text: `copy its data over, and constrain it away from ${dataNode?.name}`,
                effort: EFFORT.host,
                distance: 1,
              },
            }),
          },
        ]
      : [],
};
