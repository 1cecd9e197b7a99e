import { availableParallelism } from 'node:os';
import { resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { MAX_NODES } from '../../../manager/commands/nodes.ts';
import { numberOf } from '../../flags.ts';
import { main } from '../../process.ts';
import { measureDeciding } from '../deciding/index.ts';
import { type Figures, measureCluster } from './measure.ts';
import { clusterRows, decidingRows, format, growthRows } from './rows.ts';

const ROWS = ['decide', 'cluster', 'growth', 'network'];
/** The deciding rows change the labels of a hundred nodes of one kind. */
const MIN_DECIDING_NODES = 300;

const USAGE = `Usage: npm run bench:scale -- [--nodes N] [--network-nodes N] [--rows LIST] [--profile FOLDER]

  --nodes N          how many nodes, with 20 tasks each (default: 5000)
  --network-nodes N  how many for the rows "network" (default: a tenth of --nodes)
  --rows LIST        some of these, with commas between (default: all)
                       decide   the decisions alone, in memory
                       cluster  a manager with simulated agents
                       growth   both of those, against a tenth of the size
                       network  as cluster, with all tasks on one cluster network
  --profile FOLDER   write CPU profiles of the manager and the agents there`;

function sizeOf(flag: string, text: string, least: number): number {
  // One more node is the probe.
  return numberOf(flag, text, least, MAX_NODES - 1);
}

await main(async () => {
  const text = { type: 'string' } as const;
  const { values } = parseArgs({
    options: { nodes: text, 'network-nodes': text, rows: text, profile: text, help: { type: 'boolean' } },
  });
  if (values.help) {
    console.log(USAGE);
    return 0;
  }
  const rows = values.rows?.split(',') ?? ROWS;
  const unknown = rows.find((row) => !ROWS.includes(row));
  if (unknown !== undefined) throw new Error(`--rows takes ${ROWS.join(', ')}, and not "${unknown}"`);
  const least = rows.includes('growth') ? 10 * MIN_DECIDING_NODES : rows.includes('decide') ? MIN_DECIDING_NODES : 5;
  const nodes = sizeOf('nodes', values.nodes ?? '5000', least);
  const tenth = Math.max(5, Math.round(nodes / 10));
  const networkNodes = sizeOf('network-nodes', values['network-nodes'] ?? String(tenth), 5);
  const profileFolder = values.profile && resolve(values.profile);
  const measure = (size: number, isNetworked = false): Promise<Figures> =>
    measureCluster({ nodes: size, isNetworked, profileFolder });
  const wants = (row: string): boolean => rows.includes(row) || rows.includes('growth');

  console.log(`SIMULATED agents and one real manager, on ${availableParallelism()} cores and Node ${process.version}.`);
  console.log("CPU times are the manager's. The targets are set for 5,000 nodes.");
  const deciding = wants('decide') && (await measureDeciding(nodes));
  if (deciding) console.log(format(`${nodes} simulated nodes, in memory`, decidingRows(deciding)));
  const cluster = wants('cluster') && (await measure(nodes));
  if (cluster) console.log(format(`${nodes} simulated agents; tasks on no cluster network`, clusterRows(cluster)));
  if (deciding && cluster && rows.includes('growth')) {
    const growth = [
      ...growthRows(await measureDeciding(tenth), deciding, {
        'time to decide': ({ deploy }) => deploy.ms,
        'memory of the state': ({ stateBytes }) => stateBytes,
      }),
      ...growthRows(await measure(tenth), cluster, {
        'time until stored and received': ({ deploy }) => deploy.wallMs,
        'time to restart': ({ restart }) => restart.wallMs,
        "the manager's peak memory": ({ peakBytes }) => peakBytes,
      }),
    ];
    console.log(format(`From ${tenth} to ${nodes} simulated nodes`, growth));
  }
  if (rows.includes('network')) {
    const title = `${networkNodes} simulated agents; all tasks on one cluster network`;
    console.log(format(title, clusterRows(await measure(networkNodes, true))));
  }
  return 0;
});
