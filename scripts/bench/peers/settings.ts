import { resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { InputError } from '../../../shared/errors.ts';
import { numberOf } from '../../flags.ts';
import { SYSTEMS, type SystemName } from './results.ts';

/** In the order that they run. `cut` is last, since it leaves the peers tuned. */
export const TRIALS = ['start-1', 'command', 'start-30', 'idle', 'list', 'throughput', 'kill', 'roll', 'cut'] as const;
export type TrialName = (typeof TRIALS)[number];

export const USAGE = `Usage: npm run bench -- [FLAG…]
  --rows A,B      of ${TRIALS.join(', ')}
  --systems A,B   of ${SYSTEMS.join(', ')}
  --runs N        of every row but idle, in place of each one's own number
  --from FILE     start from saved results, and measure only what --rows or --systems name; repeatable
  --out FILE      where to save the results; the chart goes beside it
  --churn MINUTES only watch Berth's RSS while its stacks keep changing
  --publish       write the tables and the chart to docs/`;

export interface Settings {
  trials: TrialName[];
  systems: SystemName[];
  runs: number | undefined;
  from: string[];
  out: string | undefined;
  churnMinutes: number | undefined;
  publish: boolean;
}

function someOf<Name extends string>(flag: string, text: string | undefined, all: readonly Name[]): Name[] {
  const given: readonly string[] = text?.split(',') ?? all;
  const unknown = given.find((name) => !all.includes(name as Name));
  if (unknown !== undefined) throw new InputError(`--${flag} takes some of ${all.join(', ')}, not "${unknown}"`);
  return all.filter((name) => given.includes(name));
}

function countOf(flag: string, text: string | undefined, most: number): number | undefined {
  return text === undefined ? undefined : numberOf(flag, text, 1, most);
}

/** Paths are from `cwd`. */
export function readSettings(args: string[], cwd: string): Settings {
  const text = { type: 'string' } as const;
  const others = { from: { ...text, multiple: true }, publish: { type: 'boolean' } } as const;
  const options = { rows: text, systems: text, runs: text, out: text, churn: text, ...others };
  const { rows, systems, runs, out, churn, from = [], publish = false } = parseArgs({ args, options }).values;
  if (churn !== undefined && (rows ?? systems ?? runs ?? out ?? from[0]) !== undefined)
    throw new InputError('--churn goes with no flag but --publish');
  const isRedraw = from.length > 0 && rows === undefined && systems === undefined;
  return {
    trials: isRedraw ? [] : someOf('rows', rows, TRIALS),
    systems: someOf('systems', systems, SYSTEMS),
    runs: countOf('runs', runs, 50),
    from: from.map((file) => resolve(cwd, file)),
    out: out && resolve(cwd, out),
    churnMinutes: countOf('churn', churn, 1440),
    publish,
  };
}
