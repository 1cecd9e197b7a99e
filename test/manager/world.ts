import { recordDown, recordFacts, recordPresence, recordReports } from '../../manager/core/commands/agents.ts';
import { changeNode, joinNode } from '../../manager/core/commands/nodes.ts';
import { deployStack, scaleServices } from '../../manager/core/commands/stacks.ts';
import { decide } from '../../manager/core/decide.ts';
import { planStack } from '../../manager/core/plan/plan.ts';
import { hasEnded } from '../../manager/core/state/queries.ts';
import { Random } from '../../manager/core/state/random.ts';
import { State } from '../../manager/core/state/state.ts';
import { Transaction } from '../../manager/core/state/transaction.ts';
import { awaitedMarks, noteMarkSent } from '../../manager/core/storage/marks.ts';
import { progressOf } from '../../manager/core/views/progress.ts';
import { serviceViews } from '../../manager/core/views/services.ts';
import { taskViews } from '../../manager/core/views/tasks.ts';
import { explain } from '../../manager/core/views/why.ts';
import { VERSION } from '../../shared/util/version.ts';

export const GiB = 1024 ** 3;

const HEALTHY = {
  cpus: 4,
  memoryBytes: 8 * GiB,
  engineLabels: {},
  drivers: { docker: { detected: true, healthy: true } },
  networks: ['bridge'],
};

/** Runs a view that is read in parts to its end, with no pause. */
export function whole(view) {
  const part = view.next();
  return part.done ? part.value : whole(view);
}

/** A service spec. Keys that aren't the service's own go to the container. */
export function service({ mode = 'replicated', replicas = undefined, placement = {}, own = {}, ...container } = {}) {
  return { mode, replicas, ...own, task: { container: { image: 'box:1', ...container }, placement } };
}

export function stackOf(services, name = 'demo', keep = []) {
  return { name, keep, services: Object.entries(services).map(([short, spec]) => ({ name: short, ...spec })) };
}

export function gpu(id, memory = '8GiB', more = {}) {
  return { vendor: 'nvidia', type: 'gpu', model: 'RTX', id, healthy: true, attributes: { memory }, ...more };
}

export const volume = (source, more = {}) => ({ type: 'volume', source, target: `/${source}`, ...more });

export const bind = (source, more = {}) => ({ type: 'bind', source, target: source, createHostPath: true, ...more });

export const on = (node) => ({ constraints: [`node.hostname == ${node}`] });

export const port = (published, more = {}) => ({ target: 80, published, protocol: 'tcp', mode: 'ingress', ...more });

/**
 * Runs the manager's decisions with no I/O. Its agents do as they are told, except for these images:
 * - `missing` can't be pulled, and `broken` can't be started.
 * - `crashing` exits at once, and `done` completes.
 * - `slow` waits for the test to call it healthy.
 */
export class World {
  state = new State();
  nowMs = 1_000_000;
  /** How many writes the last transaction made. */
  writes = 0;
  wakes = new Map();

  constructor(nodes = ['n1', 'n2', 'n3'], seed = 'seed') {
    this.random = new Random(seed);
    this.run(({ state }) => state.clusters.put({ id: seed, epoch: 1 }));
    for (const node of nodes) this.join(typeof node === 'string' ? { name: node } : node);
  }

  run(command) {
    const tx = new Transaction(this.state, this.nowMs, this.random);
    try {
      const result = command(tx);
      decide(tx);
      this.writes = this.state.journal.splice(0).length;
      for (const [key, { target, inMs }] of tx.wakeUps) {
        this.wakes.set(key, { target, atMs: Math.min(this.nowMs + inMs, this.wakes.get(key)?.atMs ?? Infinity) });
      }
      return result;
    } finally {
      this.state.rollBack(0);
    }
  }

  /** Lets time pass, and wakes what asked for it. */
  wait(ms) {
    const endMs = this.nowMs + ms;
    for (;;) {
      const [key, next] = [...this.wakes].sort((a, b) => a[1].atMs - b[1].atMs)[0] ?? [];
      if (!next || next.atMs > endMs) break;
      this.nowMs = next.atMs;
      this.wakes.delete(key);
      this.run((tx) => tx.work.addWoken(next.target));
    }
    this.nowMs = endMs;
    return this;
  }

  node(name) {
    return this.state.nodesByName.get(name);
  }

  join({ name, labels = {}, version = VERSION, ...fingerprint }) {
    this.run((tx) => joinNode(tx, { name, labels, secret: name }, { name: 'join' }));
    return this.hello(name, { platform: { os: 'linux', arch: 'amd64' }, ...HEALTHY, ...fingerprint }, version);
  }

  /** The node's agent connects, or reports a change to its fingerprint. */
  hello(name, changes = {}, version = this.node(name).agentVersion) {
    const { id, fingerprint } = this.node(name);
    this.run((tx) => {
      recordFacts(
        tx,
        id,
        { hostname: name, address: '10.0.0.1', fingerprint: { ...fingerprint, ...changes } },
        version,
        6500,
      );
      recordPresence(tx, id, 'heard');
    });
    return this;
  }

  silence(name) {
    this.run((tx) => recordPresence(tx, this.node(name).id, 'silent'));
    return this;
  }

  down(name) {
    this.silence(name).run((tx) => recordDown(tx, this.node(name).id));
    return this;
  }

  /** Sets the node's inventory: what its engine and disk are found to have. */
  inventory(name, { volumes = [], paths = {}, ...more }) {
    this.run(({ state }) => state.volumes.inventories.put({ nodeId: this.node(name).id, volumes, paths, ...more }));
    return this;
  }

  /** The node of a service's first running task. */
  home(of = 'demo_db') {
    return this.up(of)[0]?.node;
  }

  change(name, change) {
    this.run((tx) => changeNode(tx, name, change, 'test'));
    return this;
  }

  deploy(services, name = 'demo', keep = []) {
    this.applied = this.run((tx) => deployStack(tx, stackOf(services, name, keep), 'test'));
    return this;
  }

  /** Deploys with `--force`. */
  forceDeploy(services, name = 'demo') {
    this.applied = this.run((tx) => deployStack(tx, stackOf(services, name), 'test', { isForced: true }));
    return this;
  }

  plan(services, name = 'demo') {
    return planStack(this.state, this.nowMs, stackOf(services, name));
  }

  why(name = 'demo_web') {
    return explain(this.state, name, this.nowMs);
  }

  scale(counts) {
    this.run((tx) => scaleServices(tx, counts, 'test'));
    return this;
  }

  report(id, status) {
    this.run((tx) => recordReports(tx, this.state.tasks.get(id).nodeId, [{ id, ...status }]));
    return this;
  }

  /** The tasks that wait for their health check. */
  starting() {
    return this.ps().filter((task) => task.state === 'starting');
  }

  passChecks() {
    for (const { id } of this.starting())
      this.report(id, { state: 'running', prepared: true, up: true, containerId: `c-${id}` });
    return this.settle();
  }

  /** Runs a command whose first parameter is the transaction and whose last is the actor. */
  do(command, ...args) {
    this.applied = this.run((tx) => command(tx, ...args, 'test'));
    return this;
  }

  /** What an agent would say next of a task, if anything. */
  nextReport(task) {
    const { image } = task.spec.container;
    if (this.state.presenceOf(task.nodeId) !== 'heard' || hasEnded(task)) return undefined;
    if (task.desired === 'shutdown') return { state: 'shutdown', containerId: task.status.containerId };
    if (image === 'missing') return { state: 'rejected', reason: 'no such image' };
    if (!task.status.prepared) return { state: 'assigned', prepared: true };
    if (task.desired === 'ready' || task.status.state === 'running') return undefined;
    if (image === 'broken') return { state: 'rejected', reason: 'executable not found' };
    const started = { state: 'running', prepared: true, containerId: `c-${task.id}` };
    if (image === 'crashing') return { ...started, crashes: 1, reason: 'exited with code 1; restarting' };
    if (image === 'slow') return task.status.state === 'starting' ? undefined : { ...started, state: 'starting' };
    if (image === 'done') return { ...started, state: 'complete' };
    return { ...started, up: true };
  }

  /** Lets the agents report, one report at a time, until they have nothing to say. They first get the marks that tasks wait for. */
  settle(afterEach = () => {}) {
    for (const record of awaitedMarks(this.state)) this.run((tx) => noteMarkSent(tx, record));
    for (let steps = 0; steps < 100_000; steps++) {
      const task = [...this.state.tasks.values()].find((candidate) => this.nextReport(candidate));
      if (!task) return this;
      this.report(task.id, this.nextReport(task));
      afterEach(this);
    }
    throw new Error('the cluster did not settle');
  }

  /** Settles again and again while time passes. */
  live(ms, afterEach = () => {}) {
    for (let passed = 0; passed < ms; passed += 250) this.settle(afterEach).wait(250);
    return this.settle(afterEach);
  }

  ps(of = undefined, all = false) {
    return taskViews(this.state, { of, all });
  }

  /** Tasks whose container is up, those that are being stopped included. */
  up(of = undefined) {
    return this.ps(of, true).filter((task) => task.up);
  }

  ls(name = 'demo_web') {
    return whole(serviceViews(this.state, () => this.nowMs)).find((view) => view.name === name);
  }

  progress(query = { stack: 'demo' }) {
    return whole(progressOf(this.state, () => this.nowMs, query));
  }

  /** Running tasks by node. */
  spread(of = undefined) {
    const counts = {};
    for (const { node } of this.up(of)) counts[node] = (counts[node] ?? 0) + 1;
    return counts;
  }

  ids(of = undefined) {
    return this.ps(of).map((task) => task.id);
  }
}
