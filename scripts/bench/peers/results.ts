import { readFile } from 'node:fs/promises';
import { z } from 'zod';
import { messageOf } from '../../../shared/util/errors.ts';
import { median } from '../statistics.ts';

export const SYSTEMS = ['docker', 'berth', 'swarm', 'nomad'] as const;
export type SystemName = (typeof SYSTEMS)[number];

export const TITLES: Record<SystemName, string> = {
  docker: 'Docker alone',
  berth: 'Berth',
  swarm: 'Swarm',
  nomad: 'Nomad',
};

/** A system with its defaults, or `SYSTEM:VARIANT`. */
export type Series = SystemName | `${SystemName}:${string}`;

export const Results = z.object({
  machine: z.string(),
  /** What each system says its version is. */
  versions: z.record(z.string(), z.string()),
  /** By row and then series, a figure for each run. */
  samples: z.record(z.string(), z.record(z.string(), z.array(z.number()).min(1))),
});
export type Results = z.infer<typeof Results>;

export async function load(file: string): Promise<Results> {
  try {
    return Results.parse(JSON.parse(await readFile(file, 'utf8')));
  } catch (error) {
    const issue = error instanceof z.ZodError ? error.issues[0] : undefined;
    const cause = issue ? `${issue.path.join('.') || 'the top'}: ${issue.message}` : messageOf(error);
    throw new Error(`can't read results from ${file}: ${cause}`);
  }
}

export const textOf = (results: Results): string => `${JSON.stringify(results, null, 2)}\n`;

export interface Summary {
  median: number;
  least: number;
  most: number;
  runs: number;
}

export function summaryOf({ samples }: Results, row: string, series: Series): Summary | undefined {
  const values = samples[row]?.[series];
  return (
    values && { median: median(values), least: Math.min(...values), most: Math.max(...values), runs: values.length }
  );
}

export function addSample({ samples }: Results, row: string, series: Series, value: number): void {
  samples[row] = { ...samples[row], [series]: [...(samples[row]?.[series] ?? []), value] };
}

/** A later series replaces an earlier one whole: runs of two builds must not share a median. */
export function merge(earlier: Results, later: Results): Results {
  if (earlier.machine !== later.machine)
    throw new Error(`results from two machines can't be merged: ${earlier.machine}, and ${later.machine}`);
  const samples = { ...earlier.samples };
  for (const [row, series] of Object.entries(later.samples)) samples[row] = { ...samples[row], ...series };
  return { machine: later.machine, versions: { ...earlier.versions, ...later.versions }, samples };
}
