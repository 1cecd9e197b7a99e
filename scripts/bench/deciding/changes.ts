import { recordReports } from '../../../manager/core/commands/agents.ts';
import { changeNode } from '../../../manager/core/commands/nodes.ts';
import { deployStack, restartServices } from '../../../manager/core/commands/stacks.ts';
import { isWanted } from '../../../manager/core/state/queries.ts';
import type { StackSpec } from '../../../shared/model/spec.ts';
import { median, percentile } from '../statistics.ts';
import { MemoryCluster } from './cluster.ts';
import type { Changes, Times } from './index.ts';
import { benchStack, SERVICES } from './workload.ts';

// Times the decisions on single changes to a running cluster.
// Usage: node --expose-gc changes.js NODES. It prints one line of JSON.

const SAMPLES = 100;

function timesOf(samplesMs: Iterable<number>): Times {
  const times = [...samplesMs];
  return { medianMs: median(times), p99Ms: percentile(times, 0.99) };
}

function heapBytes(): number {
  globalThis.gc?.();
  return process.memoryUsage().heapUsed;
}

/** Times each change, and lets the cluster come to rest after it. */
function sample(cluster: MemoryCluster, change: (index: number) => number): Times {
  const once = (_: unknown, index: number): number => {
    const tookMs = change(index);
    Array.from(cluster.steps());
    return tookMs;
  };
  return timesOf(Array.from({ length: SAMPLES }, once));
}

/** Half of the services ask for an ssd, so the node's tasks of those are evicted and placed anew. */
function relabel(cluster: MemoryCluster, index: number): number {
  return cluster.run((tx) => changeNode(tx, `n${index * 3 + 1}`, { setLabels: { disk: 'hdd' } }, 'bench'));
}

function failTask(cluster: MemoryCluster, index: number): number {
  const { id = '', nodeId = '' } = cluster.state.tasksOf(`bench_s${index % SERVICES}`).find(isWanted) ?? {};
  return cluster.run((tx) => recordReports(tx, nodeId, [{ id, state: 'rejected', reason: 'it would not start' }]));
}

function jobLike({ services }: StackSpec): StackSpec {
  return { name: 'job', keep: [], services: services.slice(0, 1).map((one) => ({ ...one, mode: 'replicated-job' })) };
}

function measure(nodes: number): Changes {
  const emptyBytes = heapBytes();
  const cluster = new MemoryCluster(nodes);
  const stack = benchStack(nodes, true);
  cluster.run((tx) => deployStack(tx, stack, 'bench'));
  const report = timesOf(cluster.steps());
  const stateBytes = heapBytes() - emptyBytes;
  const labelChange = sample(cluster, (index) => relabel(cluster, index));
  const failedTask = sample(cluster, (index) => failTask(cluster, index));
  cluster.run((tx) => restartServices(tx, ['bench_s0'], 'bench'));
  const updateStep = timesOf(cluster.steps());
  cluster.run((tx) => deployStack(tx, jobLike(stack), 'bench'));
  const jobStep = timesOf(cluster.steps());
  return { stateBytes, report, labelChange, failedTask, updateStep, jobStep };
}

console.log(JSON.stringify(measure(Number(process.argv[2]))));
