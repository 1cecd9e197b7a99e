import { loadavg } from 'node:os';
import type { ServiceView } from '../../../shared/api/schemas.ts';
import { median } from '../../bench/statistics.ts';
import type { Cluster } from './cluster.ts';

const SAMPLE_EVERY_MS = 1000;

/** What a run measures. */
export class Figures {
  /** A lost node sends no copies and acknowledges nothing, so the lag meanwhile says nothing. */
  isNodeLost = false;
  private readonly samples = new Map<string, number[]>();
  /** The instant of each service's last copy. */
  private readonly copies = new Map<string, string>();

  add(what: string, sample: number): void {
    const samples = this.samples.get(what) ?? [];
    this.samples.set(what, samples);
    samples.push(sample);
  }

  /** Samples what `berth ls` shows of the standbys, until the process ends. */
  watch(cluster: Cluster): void {
    setInterval(async () => {
      this.add('load average', loadavg()[0] ?? 0);
      for (const { name, standby } of await cluster.get<ServiceView[]>('/v1/services').catch(() => [])) {
        if (!standby?.asOf) continue;
        if (!this.isNodeLost) this.add(`lag in s: ${name}`, (standby.lagMs ?? 0) / 1000);
        // A copy of a service that is not running pauses nothing.
        if (standby.pausedMs && this.copies.get(name) !== standby.asOf)
          this.add(`pause in s: ${name}`, standby.pausedMs / 1000);
        this.copies.set(name, standby.asOf);
      }
    }, SAMPLE_EVERY_MS);
  }

  lines(): string[] {
    const row = (what: string, ...cells: string[]): string =>
      `${cells.map((cell) => cell.padStart(8)).join('')}  ${what}`;
    const rows = [...this.samples]
      .sort(([a], [b]) => a.localeCompare(b))
      .map(([what, all]) => {
        const most = all.reduce((a, b) => Math.max(a, b));
        return row(what, String(all.length), median(all).toFixed(2), most.toFixed(2));
      });
    return [row('', 'samples', 'median', 'most'), ...rows];
  }
}
