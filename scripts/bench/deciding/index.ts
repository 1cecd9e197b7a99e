import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { profileFlags } from '../profile.ts';

// The benchmark of the manager's decisions. Each measurement runs in a process of its own.

const DEPLOYS = 5;

export interface Times {
  medianMs: number;
  p99Ms: number;
}

/** The time to decide on the whole stack in an empty cluster. */
export interface FirstDeploy {
  ms: number;
  /** How many tasks were given a node. */
  tasks: number;
}

/** Single changes, once the stack runs on the cluster network. */
export interface Changes {
  /** The heap that the nodes and the running tasks keep, with all indexes. */
  stateBytes: number;
  /** An agent's report that one task is up. */
  report: Times;
  /** A label change that evicts about half of the node's tasks, which are placed again. */
  labelChange: Times;
  /** A task that is rejected, and replaced on another node. */
  failedTask: Times;
  /** Each report and each wake-up in a rolling update of one service. */
  updateStep: Times;
  /** Each report in a run of a job of that service's size. */
  jobStep: Times;
}

/** What the manager's commands and decisions take by themselves: no store, no agents. */
export interface Deciding extends Changes {
  deploy: FirstDeploy;
  /** Each task is also given an address. */
  networkedDeploy: FirstDeploy;
}

/** Runs a script in a new process, so that the code is as cold as in a manager that has just started. */
async function ask<Answer>(profileFolder: string | undefined, script: string, ...args: string[]): Promise<Answer> {
  const path = fileURLToPath(new URL(`${script}.js`, import.meta.url));
  const flags = ['--expose-gc', ...profileFlags(profileFolder, ['decide', ...args, script].join('-'))];
  return JSON.parse((await promisify(execFile)(process.execPath, [...flags, path, ...args])).stdout);
}

async function medianDeploy(profileFolder: string | undefined, ...args: string[]): Promise<FirstDeploy> {
  const runs: FirstDeploy[] = [];
  while (runs.length < DEPLOYS) runs.push(await ask(profileFolder, 'first-deploy', ...args));
  return runs.sort((a, b) => a.ms - b.ms)[DEPLOYS >> 1] as FirstDeploy;
}

/** Needs 300 nodes or more. */
export async function measureDeciding(nodes: number, profileFolder: string | undefined): Promise<Deciding> {
  return {
    deploy: await medianDeploy(profileFolder, String(nodes)),
    networkedDeploy: await medianDeploy(profileFolder, String(nodes), 'networked'),
    ...(await ask<Changes>(profileFolder, 'changes', String(nodes))),
  };
}
