import { listed } from '../explanations.ts';
import { entryOf, factCheck } from '../facts.ts';
import { EFFORT, type Filter } from '../filter.ts';

/** Compose's `runtime`. A node without the runtime is ineligible; one where it is unhealthy keeps its running tasks. */
export const runtime: Filter = {
  name: 'runtime',
  summary: (nodes) => `missing or unhealthy runtime on ${nodes}`,
  checks({ container: { runtime: wanted } }) {
    if (wanted === undefined) return [];
    return [
      factCheck({
        kind: 'eligibility',
        paths: ['drivers'],
        read: (node) => node.fingerprint.drivers,
        passes: (drivers) => entryOf(drivers, wanted)?.detected === true,
        explain: (drivers = {}, { name }) => ({
          message: `needs the runtime ${wanted}, has ${listed(Object.keys(drivers).filter((key) => key !== 'docker' && drivers[key]?.detected))}`,
          fix: { text: `add the runtime ${wanted} to Docker on ${name}`, effort: EFFORT.host },
        }),
      }),
      factCheck({
        kind: 'admission',
        paths: [],
        read: (node) => entryOf(node.fingerprint.drivers, wanted),
        passes: (found) => !found?.detected || found.healthy,
        explain: () => ({ message: `its runtime ${wanted} is unhealthy` }),
      }),
    ];
  },
};
