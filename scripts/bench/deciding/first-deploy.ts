import { deployStack } from '../../../manager/core/commands/stacks.ts';
import { MemoryCluster } from './cluster.ts';
import type { FirstDeploy } from './index.ts';
import { benchStack } from './workload.ts';

// Times the decisions on the first deploy of the benchmark's stack.
// Usage: node first-deploy.js NODES [networked]. It prints one line of JSON.

const nodes = Number(process.argv[2]);
const cluster = new MemoryCluster(nodes);
const stack = benchStack(nodes, process.argv[3] === 'networked');
const ms = cluster.run((tx) => deployStack(tx, stack, 'bench'));
const tasks = [...cluster.state.tasks.values()].filter(({ nodeId }) => nodeId !== undefined).length;
console.log(JSON.stringify({ ms, tasks } satisfies FirstDeploy));
