import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

export interface Times {
  medianMs: number;
  p99Ms: number;
  count: number;
}

/** What the manager's commands and decisions take by themselves: no store, no agents. */
export interface Deciding {
  nodes: number;
  /** Those that were given a node and an address. */
  tasks: number;
  /** The whole stack's first deploy. */
  decideMs: number;
  /** The same on all threads, the garbage collector's and the compiler's included. */
  decideCpuMs: number;
  /** The heap that the nodes and the running tasks keep, with all indexes. */
  stateBytes: number;
  /** One agent's word that one task is up. */
  report: Times;
  /** One that evicts about half of the node's tasks, which are placed anew. */
  labelChange: Times;
  /** One that is given up on, and replaced on another node. */
  failedTask: Times;
  /** Each report and each wake in a rolling update of one service. */
  updateStep: Times;
  /** Each report in a run of a job of that service's size. */
  jobStep: Times;
}

/** In a new process each time, so that the deploy meets code as cold as a new manager's. It takes 300 nodes or more. */
export async function measureDeciding(nodes: number): Promise<Deciding> {
  const script = fileURLToPath(new URL('measure.js', import.meta.url));
  const { stdout } = await promisify(execFile)(process.execPath, ['--expose-gc', script, String(nodes)]);
  return JSON.parse(stdout);
}
