import { cpus, freemem, totalmem } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Gpu, Usage } from '../../shared/protocol/usage.ts';
import { type Host, thisHost } from '../fingerprint/probes.ts';
import { gpuUsage } from './gpus.ts';

/**
 * Limits on the time that CPU usage is averaged over: a shorter one has too few kernel ticks, a longer one is out of
 * date.
 */
const MIN_SPAN_MS = 250;
const MAX_SPAN_MS = 120_000;

interface Ticks {
  atMs: number;
  count: number;
  busy: number;
  all: number;
}

function readTicks(): Ticks {
  const ticks = { atMs: performance.now(), count: 0, busy: 0, all: 0 };
  for (const { times } of cpus()) {
    const busy = times.user + times.nice + times.sys + times.irq;
    ticks.count++;
    ticks.busy += busy;
    ticks.all += busy + times.idle;
  }
  return ticks;
}

/** Measures the host's CPU, memory and GPU usage on request. It does no work between requests. */
export class Meter {
  private readonly host: Host = thisHost();
  private last: Ticks | undefined;

  async read(gpus: Gpu[]): Promise<Usage> {
    const [cpu, devices] = await Promise.all([this.readCpus(), gpuUsage(this.host, gpus)]);
    return { ...cpu, memoryBytes: Math.max(0, totalmem() - freemem()), totalMemoryBytes: totalmem(), devices };
  }

  private async readCpus(): Promise<Pick<Usage, 'cpus' | 'totalCpus'>> {
    const from = this.last && performance.now() - this.last.atMs < MAX_SPAN_MS ? this.last : readTicks();
    await sleep(Math.max(0, from.atMs + MIN_SPAN_MS - performance.now()));
    const to = readTicks();
    this.last = to;
    // The tick counts go down when a CPU is taken offline, so the share is clamped.
    const share = Math.min(1, Math.max(0, (to.busy - from.busy) / (to.all - from.all) || 0));
    return { cpus: Math.round(share * to.count * 1000) / 1000, totalCpus: to.count };
  }
}
