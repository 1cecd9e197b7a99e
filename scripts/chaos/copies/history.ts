// Judges a service by the lines that its containers append to one file, whichever host they are on. A run is one start of a
// container, and numbers its transactions from 1.
//
//   start RUN RUN=N…     the data passed its check, and holds the first N transactions of each of these earlier runs
//   ack RUN N TIME       transaction N had been committed by TIME, in milliseconds
//   damaged RUN WORDS…   the data failed its check
//   twin RUN             another container of the service was alive when this one started

/** How many transactions of each run some data holds. */
export type Holdings = ReadonlyMap<string, number>;

export interface Ack {
  run: string;
  n: number;
  atMs: number;
}

/** Reads the `RUN=N` words of a line. */
export function holdingsIn(line: string): Holdings {
  return new Map([...line.matchAll(/(\w+)=(\d+)/g)].map(([, run = '', n]) => [run, Number(n)]));
}

/** How many of the wanted transactions are not held. */
export function countMissing(wanted: Holdings, held: Holdings): number {
  return [...wanted].reduce((sum, [run, n]) => sum + Math.max(0, n - (held.get(run) ?? 0)), 0);
}

export class History {
  readonly acks: Ack[] = [];
  /** What each run started on, in the order of their starts. */
  private readonly starts = new Map<string, Holdings>();
  private newestRun = '';
  private findings: string[] = [];
  /** The starts on data that lacked something, since the last `judge`. */
  private setbacks: { run: string; held: Holdings; missing: number }[] = [];

  get startCount(): number {
    return this.starts.size;
  }

  /** The newest run's last acknowledgement, if it has made one. */
  get latest(): Ack | undefined {
    const ack = this.acks.at(-1);
    return ack?.run === this.newestRun ? ack : undefined;
  }

  /** All that the newest run started on, or has acknowledged. */
  get holdings(): Holdings {
    return this.holdingsOf(this.latest ?? { run: this.newestRun, n: 0 });
  }

  /** What the data held when `ack` was made. */
  holdingsOf({ run, n }: Omit<Ack, 'atMs'>): Holdings {
    return new Map(this.starts.get(run)).set(run, n);
  }

  read(line: string): void {
    const [kind, run = '', ...words] = line.split(' ');
    if (kind === 'ack') {
      if (run === this.newestRun) this.acks.push({ run, n: Number(words[0]), atMs: Number(words[1]) });
      else this.findings.push(`run ${run} acknowledged a transaction after run ${this.newestRun} had started`);
    } else if (kind === 'start') {
      const held = holdingsIn(line);
      const missing = countMissing(this.holdings, held);
      if (missing > 0) this.setbacks.push({ run, held, missing });
      this.starts.set(run, held);
      this.newestRun = run;
    } else if (kind === 'twin') {
      this.findings.push(`run ${run} started while another container was alive`);
    } else {
      this.findings.push(
        kind === 'damaged' ? `run ${run} found damaged data: ${words.join(' ')}` : `a stray line: ${line}`,
      );
    }
  }

  /**
   * What has gone wrong since the last call. `copiesMs` has the instant of each older copy that was put in place meanwhile,
   * in order. Each excuses one start from holding what was acknowledged after that instant.
   */
  judge(copiesMs: number[]): string[] {
    const findings = new Set(this.findings);
    let unused = copiesMs;
    for (const { run, held, missing } of this.setbacks) {
      const index = unused.findIndex((copyMs) => {
        const ack = this.acks.findLast(({ atMs }) => atMs <= copyMs);
        return ack !== undefined && countMissing(this.holdingsOf(ack), held) === 0;
      });
      const since = unused.map((copyMs) => `, some from before the copy of ${new Date(copyMs).toISOString()}`).join('');
      if (index < 0) findings.add(`run ${run} started without ${missing} acknowledged transactions${since}`);
      unused = unused.slice(index + 1);
    }
    [this.findings, this.setbacks] = [[], []];
    return [...findings];
  }
}
