import { abilitiesFor } from '../../../../shared/protocol/gates.ts';
import { versionGate } from '../facts.ts';
import { EFFORT, type Filter } from '../filter.ts';

/** Refuses a node whose agent is too old for something in the spec, and would silently drop it. */
export const agentVersion: Filter = {
  name: 'agent-version',
  summary: (nodes) => `agent too old on ${nodes}`,
  checks: (spec) =>
    abilitiesFor(spec).map(({ name, since }) => {
      const isAble = versionGate(since);
      return {
        kind: 'admission',
        key: `agent ${since}`,
        test: ({ node }) => isAble(node.agentVersion),
        explain: ({ node }) => ({
          message: `needs agent ${since} for ${name}, has ${node.agentVersion}`,
          fix: { text: `upgrade the agent on ${node.name} to ${since} or later`, effort: EFFORT.command },
        }),
      };
    }),
};
