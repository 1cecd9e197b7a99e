import { availableParallelism } from 'node:os';
import { mainWith } from '../../flags.ts';
import { STOP_SIGNALS } from '../../process.ts';
import { measureDeciding } from '../deciding/index.ts';
import { type Figures, measureCluster } from './measure.ts';
import { clusterRows, decidingRows, format, growthRows } from './rows.ts';
import { type RowName, readSettings, USAGE } from './settings.ts';

// A site clears up after itself at the exit, which a signal would skip.
for (const signal of STOP_SIGNALS) process.on(signal, () => process.exit(1));

await mainWith(USAGE, readSettings, async ({ rows, nodes, tenth, networkNodes, profileFolder }) => {
  const measure = (size: number, isNetworked = false): Promise<Figures> =>
    measureCluster({ nodes: size, isNetworked, profileFolder });
  const wants = (row: RowName): boolean => rows.includes(row) || rows.includes('growth');

  console.log(`SIMULATED agents and one real manager, on ${availableParallelism()} cores and Node ${process.version}.`);
  console.log("CPU times are the manager's. The targets are set for 5,000 nodes.");
  const deciding = wants('decide') && (await measureDeciding(nodes, profileFolder));
  if (deciding) console.log(format(`${nodes} simulated nodes, in memory`, decidingRows(deciding)));
  const cluster = wants('cluster') && (await measure(nodes));
  if (cluster) console.log(format(`${nodes} simulated agents; tasks on no cluster network`, clusterRows(cluster)));
  if (deciding && cluster && rows.includes('growth')) {
    const growth = [
      ...growthRows(await measureDeciding(tenth, profileFolder), deciding, {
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
  if (profileFolder) console.log(`\nThe profiles are in ${profileFolder}.`);
  return 0;
});
