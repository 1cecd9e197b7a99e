import { setTimeout as sleep } from 'node:timers/promises';
import { plural } from '../../../shared/util/quantity.ts';
import { median } from '../statistics.ts';
import { ownOf, processesOn, total } from './processes.ts';
import { digits, markdown } from './report.ts';
import type { Site } from './site.ts';
import { MANAGER, releaseOf } from './system.ts';

const SAMPLE_MS = 2000;
/** Rounds begin no more often than this, so that a run of hours leaves the machine usable. */
const ROUND_MS = 20_000;
/** V8 gives memory back once it has been idle for a while. */
const REST_MS = 60_000;
/** Of the last third's median over the middle third's. The first third is for heaps and caches to fill. */
const MAX_GROWTH = 0.03;

export interface Trend {
  /** The median of each third. */
  thirds: number[];
  isFlat: boolean;
}

export function trendOf(samples: number[]): Trend {
  const edge = (third: number): number => Math.round((samples.length * third) / 3);
  const [first = 0, middle = 0, last = 0] = [0, 1, 2].map((third) =>
    median(samples.slice(edge(third), edge(third + 1))),
  );
  return { thirds: [first, middle, last], isFlat: last <= middle * (1 + MAX_GROWTH) };
}

/** Deploys a stack under a new name, kills one of its containers, updates it and removes it. */
async function round(site: Site, index: number): Promise<void> {
  const workload = { name: `churn${index}`, replicas: 6, version: 1 };
  await site.deploy(workload);
  const running = await site.running(workload);
  const pid = running[index % running.length]?.info.State.Pid;
  if (!pid) throw new Error(`${workload.name} has no container to kill`);
  const sinceMs = Date.now();
  process.kill(pid, 'SIGKILL');
  await site.events.secondsToStarts(releaseOf(workload), 1, sinceMs);
  await site.submit({ ...workload, version: 2 });
  await site.system.remove(workload);
}

/** Keeps about ten containers on each host, some of them always changing. Gives its report, as Markdown. */
export async function churn(site: Site, minutes: number): Promise<{ text: string; isFlat: boolean }> {
  const { lab } = site;
  await site.deploy(site.workload(8 * lab.hosts.length));
  const rssOn = (host: string): number => total(ownOf(processesOn(lab, host)), 'rssMiB');
  const series = lab.hosts.map((host) => ({ host, samples: [rssOn(host)] }));
  const sampler = setInterval(() => {
    for (const { host, samples } of series) samples.push(rssOn(host));
  }, SAMPLE_MS);
  let rounds = 0;
  try {
    for (const endMs = performance.now() + minutes * 60_000; performance.now() < endMs; ) {
      await Promise.all([round(site, ++rounds), sleep(ROUND_MS)]);
      // One sample may catch a child between fork and exec, which counts its parent's pages again.
      const lately = series.map(({ samples }) => digits(median(samples.slice(-5))));
      console.error(`  round ${rounds}: ${lately.join(', ')} MiB`);
    }
  } finally {
    clearInterval(sampler);
  }
  await sleep(REST_MS);
  const trends = series.map(({ host, samples }) => ({ host, ...trendOf(samples) }));
  const lines = trends.map(({ host, thirds, isFlat }) => [
    `${host === MANAGER ? '`berth up`' : 'agent'} on ${host}`,
    ...[...thirds, rssOn(host)].map(digits),
    isFlat ? 'flat' : '**grows**',
  ]);
  const title = `RSS in MiB over ${plural(minutes, 'minute')}, ${plural(rounds, 'round')}`;
  return {
    text: markdown([[title, 'first third', 'second', 'last', 'a minute later', ''], ...lines]),
    isFlat: trends.every(({ isFlat }) => isFlat),
  };
}
