import type { Node } from '../../state/records.ts';
import { EFFORT, type Filter, type Objection } from '../filter.ts';

function explain({ name, status, availability }: Node): Objection {
  if (status === 'down' || availability === 'active') {
    const fix = { text: `bring ${name} and its agent back`, effort: EFFORT.host };
    return { message: status === 'down' ? 'is down' : 'is not answering', fix };
  }
  const fix = { text: `berth node activate ${name}`, effort: EFFORT.command };
  return { message: availability === 'pause' ? 'is paused' : 'is drained', fix };
}

/** Refuses a node that is down, silent, paused or drained. */
export const ready: Filter = {
  name: 'ready',
  summary: (nodes) => `${nodes} not available for new tasks`,
  checks: (_spec, state) => [
    {
      kind: 'admission',
      test: ({ node }) => node.status === 'ready' && node.availability === 'active' && !state.isSilent(node.id),
      explain: ({ node }) => explain(node),
    },
  ],
};
