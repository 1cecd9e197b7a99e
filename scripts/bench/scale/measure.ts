import { setTimeout as sleep } from 'node:timers/promises';
import type { NodeView, ServiceView } from '../../../shared/api/schemas.ts';
import { benchStack } from '../deciding/workload.ts';
import { profileFlags } from '../profile.ts';
import { heartbeatProbe, type Latency, readProbe, sample } from './probes.ts';
import { Site } from './site.ts';

const IDLE_MS = 2000;
const LIST_EVERY_MS = 1000;
const MAX_LISTS = 180;
const LISTS = { ls: '/v1/services', 'node ls': '/v1/nodes', progress: '/v1/progress?stack=bench' };

export interface Trial {
  nodes: number;
  /** Whether the tasks share one cluster network. The nodes have joined it either way. */
  isNetworked: boolean;
  profileFolder?: string | undefined;
}

export interface Span {
  wallMs: number;
  /** The manager's. */
  cpuMs: number;
}

export interface Figures extends Trial {
  tasks: number;
  join: Span;
  idle: Span;
  /** From submit until the last task is with its agent, which is after it was stored. */
  deploy: Span;
  /** From submit until the manager lists every task as running. The latencies are of all this time. */
  running: Span;
  networkBytes: number;
  reads: Latency;
  heartbeats: Latency;
  /** Connections that agents made anew meanwhile, because theirs was quiet. */
  redials: number;
  listsMs: Record<string, number>;
  /** From the signal until the next manager has every agent's report. */
  restart: Span;
  moved: number;
  declaredDown: number;
  peakBytes: number;
}

function stopwatch(site: Site): (endMs?: number) => Span {
  const [startMs, startCpuMs] = [Date.now(), site.cpuMs()];
  return (endMs = Date.now()) => ({ wallMs: endMs - startMs, cpuMs: site.cpuMs() - startCpuMs });
}

async function untilListed<Row>(site: Site, path: string, isDone: (row: Row) => boolean): Promise<void> {
  for (let tries = 0; tries < MAX_LISTS; tries++) {
    if ((await site.admin.call<Row[]>('GET', path)).every(isDone)) return;
    await sleep(LIST_EVERY_MS);
  }
  throw new Error(`gave up waiting for ${path}`);
}

async function allConnected(site: Site, nodes: number, epoch: number): Promise<void> {
  await site.agentsHave('connected', (counts) => counts.epoch === epoch && counts.connected === nodes);
  await untilListed<NodeView>(site, LISTS['node ls'], ({ name, connected }) => connected || name === 'probe');
}

type Deployed = Pick<Figures, 'tasks' | 'deploy' | 'running' | 'networkBytes' | 'reads' | 'heartbeats' | 'redials'>;

async function deployed(site: Site, trial: Trial): Promise<Deployed> {
  const stack = benchStack(trial.nodes, trial.isNetworked);
  const tasks = stack.services.reduce((sum, { replicas = 0 }) => sum + replicas, 0);
  const before = await site.agentsHave('counted');
  const [reader, beater] = [await readProbe(site, trial.nodes), await heartbeatProbe(site)];
  const over = new AbortController();
  const [reads, heartbeats] = [sample(reader, over.signal), sample(beater, over.signal)];
  const elapsed = stopwatch(site);
  try {
    await site.admin.call('PUT', `/v1/stacks/${stack.name}`, stack);
    const deploy = elapsed((await site.agentsHave('their tasks', ({ received }) => received >= tasks)).lastAtMs);
    await site.agentsHave('started their tasks', ({ running }) => running >= tasks);
    await untilListed<ServiceView>(site, LISTS.ls, ({ running, desired }) => running === desired);
    const running = elapsed();
    over.abort();
    const latencies = { reads: await reads, heartbeats: await heartbeats };
    let [previous, after] = [before, await site.agentsHave('counted')];
    // What the nodes are told of the network may still be on its way.
    while (after.networkBytes > previous.networkBytes) {
      await sleep(IDLE_MS);
      [previous, after] = [after, await site.agentsHave('counted')];
    }
    const [networkBytes, redials] = [after.networkBytes - before.networkBytes, after.fullSets - before.fullSets];
    return { tasks, deploy, running, networkBytes, redials, ...latencies };
  } finally {
    over.abort();
    for (const probe of [reader, beater]) probe.close();
  }
}

async function timesOfLists(site: Site): Promise<Figures['listsMs']> {
  const times: Figures['listsMs'] = {};
  for (const [name, path] of Object.entries(LISTS)) {
    const elapsed = stopwatch(site);
    await site.admin.call('GET', path);
    times[name] = elapsed().wallMs;
  }
  return times;
}

/** Takes a new cluster through joining, a deploy and a restart of its manager. */
export async function measureCluster(trial: Trial): Promise<Figures> {
  const row = trial.isNetworked ? 'network' : 'cluster';
  const site = new Site((name) => profileFlags(trial.profileFolder, `${row}-${trial.nodes}-${name}`));
  try {
    await site.startManager();
    const joining = stopwatch(site);
    await site.startFleet(trial.nodes);
    await allConnected(site, trial.nodes, 1);
    const join = joining();
    await sleep(IDLE_MS);
    const idling = stopwatch(site);
    await sleep(IDLE_MS);
    const idle = idling();

    const figures = await deployed(site, trial);
    const listsMs = await timesOfLists(site);
    const firstPeakBytes = site.peakBytes();

    const signalledAtMs = Date.now();
    await site.stopManager();
    await site.startManager();
    await allConnected(site, trial.nodes, 2);
    const restart = { wallMs: Date.now() - signalledAtMs, cpuMs: site.cpuMs() };
    const { received, stopped } = await site.agentsHave('counted');
    return {
      ...{ ...trial, ...figures, join, idle, listsMs, restart },
      moved: Math.max(received - figures.tasks, stopped),
      declaredDown: site.timesDeclaredDown(),
      peakBytes: Math.max(firstPeakBytes, site.peakBytes()),
    };
  } finally {
    await site.close();
  }
}
