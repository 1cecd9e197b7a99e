import { messageOf } from '../../../shared/util/errors.ts';
import { digits } from './report.ts';
import { addSample, type Results, type SystemName, TITLES } from './results.ts';
import { ROWS, type RowName } from './rows.ts';
import type { Site } from './site.ts';

/** What a trial works with. A system that fails in one trial is left out of the rest of it, and the others go on. */
export class Bench {
  readonly failures: string[] = [];
  /** A second Nomad, whose slow roll passes while the others idle. */
  readonly spare: Site | undefined;
  /** A second Berth, of the released version. */
  readonly released: Site | undefined;
  private readonly all: Site[];
  private readonly results: Results;
  private readonly runs: number | undefined;
  private readonly stop: AbortSignal;
  private readonly failed = new Set<Site>();

  constructor(sites: Site[], results: Results, runs: number | undefined, stop: AbortSignal) {
    this.spare = sites.filter(({ name }) => name === 'nomad')[1];
    this.released = sites.filter(({ name }) => name === 'berth')[1];
    this.all = sites.filter((site) => site !== this.spare && site !== this.released);
    this.results = results;
    this.runs = runs;
    this.stop = stop;
  }

  sites(...names: SystemName[]): Site[] {
    return this.all.filter((site) => !this.failed.has(site) && (names.length === 0 || names.includes(site.name)));
  }

  /** How often to measure: as the user said, or else as usual. */
  runsOr(usual: number): number {
    return this.runs ?? usual;
  }

  record(row: RowName, { name }: Site, value: number, variant?: string): void {
    const { title, unit, variants } = ROWS[row];
    addSample(this.results, row, variant ? `${name}:${variant}` : name, value);
    console.error(`  ${title}: ${TITLES[name]}${variant ? `, ${variants?.[variant]}` : ''}: ${digits(value)} ${unit}`);
  }

  /** For what is not timed, or is timed while the processor rests. */
  async together(sites: Site[], step: (site: Site) => Promise<unknown>): Promise<void> {
    await Promise.all(sites.map((site) => this.attempt(site, step)));
  }

  /** One system at a time, a run each in turn, so that a machine that drifts does so for all. */
  async inTurn(
    sites: Site[],
    usualRuns: (site: Site) => number,
    step: (site: Site, run: number) => Promise<unknown>,
    afterRound?: () => Promise<void>,
  ): Promise<void> {
    for (let run = 0; ; run++) {
      const due = sites.filter((site) => run < this.runsOr(usualRuns(site)));
      if (due.length === 0) return;
      for (const site of due) await this.attempt(site, () => step(site, run));
      await afterRound?.();
    }
  }

  async clear(): Promise<void> {
    await this.together(this.sites(), (site) => site.clear());
  }

  /** Between trials. */
  async reset(): Promise<void> {
    this.failed.clear();
    await this.clear();
  }

  private async attempt(site: Site, step: (site: Site) => Promise<unknown>): Promise<void> {
    if (this.failed.has(site)) return;
    await step(site).catch((error: unknown) => {
      // Its lab is being taken down.
      this.stop.throwIfAborted();
      this.failed.add(site);
      this.failures.push(`${TITLES[site.name]}: ${messageOf(error)}`);
      console.error(`  failed: ${this.failures.at(-1)}`);
    });
  }
}
