import { resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { MAX_NODES } from '../../../manager/core/commands/nodes.ts';
import { InputError } from '../../../shared/util/errors.ts';
import { numberOf, someOf } from '../../flags.ts';

const ROWS = ['decide', 'cluster', 'growth', 'network'] as const;
export type RowName = (typeof ROWS)[number];

const MIN_NODES = 5;
/** The deciding rows change the labels of a hundred nodes of one kind. */
const LEAST_NODES: Partial<Record<RowName, number>> = { decide: 300, growth: 3000 };

export const USAGE = `Usage: npm run bench:scale -- [--nodes N] [--network-nodes N] [--rows LIST] [--profile FOLDER]

  --nodes N          how many nodes, with 20 tasks each (default: 5000)
  --network-nodes N  how many for the rows "network" (default: a tenth of --nodes)
  --rows LIST        some of these, with commas between (default: all)
                       decide   the decisions alone, in memory; from ${LEAST_NODES.decide} nodes
                       cluster  a manager with simulated agents
                       growth   both of those, against a tenth of the size; from ${LEAST_NODES.growth} nodes
                       network  as cluster, with all tasks on one cluster network
  --profile FOLDER   write a CPU profile of each process there`;

export interface Settings {
  rows: RowName[];
  nodes: number;
  tenth: number;
  networkNodes: number;
  profileFolder: string | undefined;
}

/** One more node is the probe. */
const sizeOf = (flag: string, text: string): number => numberOf(flag, text, MIN_NODES, MAX_NODES - 1);

/** Paths are from `cwd`. */
export function readSettings(args: string[], cwd: string): Settings {
  const text = { type: 'string' } as const;
  const { values } = parseArgs({ args, options: { nodes: text, 'network-nodes': text, rows: text, profile: text } });
  const rows = someOf('rows', values.rows, ROWS);
  const nodes = sizeOf('nodes', values.nodes ?? '5000');
  const unfit = rows.findLast((row) => nodes < (LEAST_NODES[row] ?? 0));
  if (unfit)
    throw new InputError(`the rows "${unfit}" need ${LEAST_NODES[unfit]} nodes or more; name others with --rows`);
  const tenth = Math.max(MIN_NODES, Math.round(nodes / 10));
  const networkNodes = sizeOf('network-nodes', values['network-nodes'] ?? String(tenth));
  return { rows, nodes, tenth, networkNodes, profileFolder: values.profile && resolve(cwd, values.profile) };
}
