import { Chunks } from '../../../manager/core/chunks.ts';
import { recordFacts, recordPresence, recordReports } from '../../../manager/core/commands/agents.ts';
import { joinNode } from '../../../manager/core/commands/nodes.ts';
import { decide } from '../../../manager/core/decide.ts';
import { setUpNetwork } from '../../../manager/core/network/set-up.ts';
import { hasEnded } from '../../../manager/core/state/queries.ts';
import { Random } from '../../../manager/core/state/random.ts';
import type { Task, Token } from '../../../manager/core/state/records.ts';
import { State } from '../../../manager/core/state/state.ts';
import { Transaction } from '../../../manager/core/state/transaction.ts';
import type { WakeTarget } from '../../../manager/core/state/work.ts';
import type { TaskReport } from '../../../shared/model/task.ts';
import { VERSION } from '../../../shared/util/version.ts';
import { benchNode, NETWORK_RANGE } from './workload.ts';

const TOKEN: Token = { id: 'join', name: 'join', kind: 'agent', secretHash: '', createdAtMs: 0 };

/** How far the cluster's clock moves with each batch. */
const BATCH_MS = 200;
/** The cluster is at rest when no wake-up is due within this time. */
const REST_MS = 10_000;

/** What an agent that never fails says next of a task. */
function nextReport(task: Task): TaskReport | undefined {
  const { id, desired, status } = task;
  if (task.nodeId === undefined || hasEnded(task)) return undefined;
  if (desired === 'shutdown') return { id, state: 'shutdown', containerId: status.containerId };
  if (desired === 'ready') return status.prepared ? undefined : { id, state: 'assigned', prepared: true };
  const containerId = Buffer.from(id.padEnd(32)).toString('hex');
  if (!status.up) return { id, state: 'running', prepared: true, started: true, up: true, containerId };
  return task.run === undefined ? undefined : { id, state: 'complete', started: true, exitCode: 0, containerId };
}

/** Runs the manager's commands and decisions as its loop does, with no store and no agents. */
export class MemoryCluster {
  readonly state = new State();
  /** The tasks that were written and whose agents have yet to answer, oldest first. */
  private readonly unanswered = new Set<string>();
  private readonly wakes = new Map<string, { target: WakeTarget; atMs: number }>();
  private readonly random = new Random('bench');
  private readonly chunks = new Chunks(this.state);
  private nowMs = 1_700_000_000_000;

  constructor(nodeCount: number) {
    this.run((tx) => {
      this.state.clusters.put({ id: 'bench', epoch: 1 });
      setUpNetwork(tx, { range: NETWORK_RANGE });
    });
    for (let index = 0; index < nodeCount; index++) {
      const { name, labels, facts } = benchNode(index);
      this.run((tx) => {
        const { nodeId } = joinNode(tx, { name, labels, secret: name }, TOKEN);
        recordFacts(tx, nodeId, facts, VERSION);
        recordPresence(tx, nodeId, 'heard');
      });
    }
  }

  /** Returns how long the command and its decisions took, over all of its chunks. */
  run(command: (tx: Transaction) => unknown): number {
    let tookMs = this.runBatch(command);
    while (!this.chunks.isEmpty) tookMs += this.runBatch(() => undefined);
    return tookMs;
  }

  /** Runs a batch for each agent's report and each wake-up, until the cluster is at rest. Yields how long each took. */
  *steps(): Generator<number> {
    do {
      for (const id of this.unanswered) {
        this.unanswered.delete(id);
        const task = this.state.tasks.get(id);
        const report = task && nextReport(task);
        if (report) yield this.run((tx) => recordReports(tx, task.nodeId ?? '', [report]));
        yield* this.wake(this.nowMs);
      }
      yield* this.wake(Math.min(this.nextWakeMs(), this.nowMs + REST_MS));
    } while (this.unanswered.size > 0 || this.nextWakeMs() <= this.nowMs + REST_MS);
  }

  private runBatch(command: (tx: Transaction) => unknown): number {
    this.nowMs += BATCH_MS;
    const startMs = performance.now();
    const tx = new Transaction(this.state, this.nowMs, this.random);
    command(tx);
    this.chunks.advance(tx);
    decide(tx);
    const tookMs = performance.now() - startMs;
    for (const { kind, key } of this.state.journal.splice(0)) if (kind === 'task') this.unanswered.add(key);
    for (const [key, { target, inMs }] of tx.wakeUps)
      this.wakes.set(key, { target, atMs: Math.min(this.nowMs + inMs, this.wakes.get(key)?.atMs ?? Infinity) });
    return tookMs;
  }

  private nextWakeMs(): number {
    return Math.min(...[...this.wakes.values()].map(({ atMs }) => atMs));
  }

  private *wake(untilMs: number): Generator<number> {
    for (const [key, { target, atMs }] of [...this.wakes]) {
      if (atMs > untilMs) continue;
      this.wakes.delete(key);
      this.nowMs = Math.max(this.nowMs, atMs);
      yield this.run((tx) => tx.work.addWoken(target));
    }
  }
}
