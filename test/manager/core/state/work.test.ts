import { afterAll, beforeAll, expect, test } from 'vitest';
import { recordPresence, recordReports } from '../../../../manager/core/commands/agents.ts';
import { changeNode } from '../../../../manager/core/commands/nodes.ts';
import { deployStack, removeStack, restartServices, scaleServices } from '../../../../manager/core/commands/stacks.ts';
import { isWanted } from '../../../../manager/core/state/queries.ts';
import { Table } from '../../../../manager/core/state/table.ts';
import { MemoryCluster } from '../../../../scripts/bench/deciding/cluster.ts';
import { GiB, service, stackOf } from '../../world.ts';

// Work is counted as reads of a task's or a node's fields, which any scan of a service or of the cluster makes.

const SIZES = [12, 72];
const { put } = Table.prototype;
let reads = 0;
const clusters = [];

beforeAll(() => {
  const counting = { get: (record, key) => ++reads && record[key] };
  Table.prototype.put = function (record) {
    return put.call(this, ['task', 'node'].includes(this.kind) ? new Proxy(record, counting) : record);
  };
  for (const nodes of SIZES) clusters.push(new MemoryCluster(nodes));
});

afterAll(() => {
  Table.prototype.put = put;
});

const deploy = (services) => (tx) => deployStack(tx, stackOf(services), 'test');
const placement = { constraints: ['node.labels.disk == ssd'], spreadOver: ['node.labels.zone'] };
const web = (replicas, more = {}) =>
  service({ replicas, placement, networks: [{ name: 'demo_default', aliases: [] }], ...more });
const after = (name, condition) => ({ own: { dependsOn: [{ service: name, condition }] } });

/** The reads of each batch that follows a command. */
function costsAfter(cluster, command) {
  cluster.run(command);
  const costs = [];
  reads = 0;
  for (const _ of cluster.steps()) {
    costs.push(reads);
    reads = 0;
  }
  return costs;
}

/** With six times the nodes and tasks, a batch that scanned either would cost about six times as much. */
function expectFlat(costsOf) {
  const [small, large] = clusters.map((cluster, index) => {
    const costs = costsOf(cluster, SIZES[index]);
    costsAfter(cluster, (tx) => removeStack(tx, 'demo', 'test'));
    return costs.reduce((sum, cost) => sum + cost) / costs.length;
  });
  expect(large).toBeLessThan(1.5 * small);
}

test.for([
  ['a first deploy', (count) => ({ web: web(count) })],
  ['a job', (count) => ({ web: web(count, { mode: 'replicated-job' }) })],
  ['a global job', () => ({ web: web(undefined, { mode: 'global-job' }) })],
  [
    'a job whose tasks wait for room',
    (count) => ({ web: web(2 * count, { mode: 'replicated-job', placement: { maxReplicasPerNode: 1 } }) }),
  ],
  [
    'a deploy with tasks that fit nowhere',
    (count) => ({ web: web(2 * count, { placement: { maxReplicasPerNode: 1 }, reservations: { memoryBytes: GiB } }) }),
  ],
  ['a deploy that waits for health', (count) => ({ app: web(count, after('db', 'healthy')), db: web(count) })],
  [
    'a deploy that waits for a job',
    (count) => ({ app: web(count, after('db', 'completed')), db: web(count, { mode: 'replicated-job' }) }),
  ],
])('a report in %s costs the same in a larger cluster', ([, servicesOf]) => {
  expectFlat((cluster, nodes) => costsAfter(cluster, deploy(servicesOf(2 * nodes))));
});

const restart = (tx) => restartServices(tx, ['demo_web'], 'test');

test.for([
  ['a rolling update', { own: { updateConfig: { monitorMs: 500 } } }, restart],
  ['a start-first update', { own: { updateConfig: { monitorMs: 500, order: 'start-first', delayMs: 300 } } }, restart],
  ['an update of a global service', { mode: 'global', own: { updateConfig: { monitorMs: 500 } } }, restart],
  ["a job's second run", { mode: 'replicated-job' }, restart],
  ['scaling down', {}, (tx) => scaleServices(tx, { demo_web: 1 }, 'test')],
])('a step of %s costs the same in a larger cluster', ([, keys, command]) => {
  expectFlat((cluster, nodes) => {
    costsAfter(cluster, deploy({ web: web(3 * nodes, keys) }));
    const costs = costsAfter(cluster, command);
    expect(cluster.state.services.get('demo_web').updating).toBe(false);
    return costs;
  });
});

test.for([
  ['a label that evicts tasks', (tx, { nodeId }) => changeNode(tx, nodeId, { setLabels: { disk: 'tape' } }, 'test')],
  ['a task that fails', (tx, { id, nodeId }) => recordReports(tx, nodeId, [{ id, state: 'rejected' }])],
  ['a node that falls silent', (tx, { nodeId }) => recordPresence(tx, nodeId, 'silent')],
])('%s costs the same in a larger cluster', ([, change]) => {
  expectFlat((cluster, nodes) => {
    costsAfter(cluster, deploy({ web: web(3 * nodes), each: web(undefined, { mode: 'global' }) }));
    const task = cluster.state.tasksOf('demo_web').find(isWanted);
    reads = 0;
    cluster.run((tx) => change(tx, task));
    const cost = reads;
    cluster.run((tx) => recordPresence(tx, task.nodeId, 'heard'));
    return [cost];
  });
});
