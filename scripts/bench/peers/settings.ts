import { resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { InputError } from '../../../shared/util/errors.ts';
import { numberOf, someOf } from '../../flags.ts';
import { SYSTEMS, type SystemName } from './results.ts';

/** In the order that they run. `cut` is last, since it leaves the peers tuned. */
export const TRIALS = [
  'start-1',
  'command',
  'start-30',
  'idle',
  'list',
  'throughput',
  'kill',
  'roll',
  'redeploy',
  'boot',
  'cut-image',
  'cut',
] as const;
export type TrialName = (typeof TRIALS)[number];

/** The systems that a trial has no figure for. */
const LEFT_OUT: Partial<Record<TrialName, SystemName[]>> = {
  throughput: ['nomad'],
  redeploy: ['docker', 'swarm', 'nomad'],
  boot: ['swarm', 'nomad'],
  'cut-image': ['docker', 'nomad'],
  roll: ['docker'],
  cut: ['docker'],
};

export const USAGE = `Usage: npm run bench -- [FLAG…]
  --rows A,B      of ${TRIALS.join(', ')}
  --systems A,B   of ${SYSTEMS.join(', ')}
  --runs N        of every row but idle, in place of each one's own number
  --from FILE     start from saved results, and measure only what --rows or --systems name; repeatable
  --out FILE      a new file for the results, or one of --from; the chart goes beside it
  --churn MINUTES only watch Berth's RSS while its stacks keep changing
  --publish       write the tables, the chart and the results to docs/`;

export interface Settings {
  trials: TrialName[];
  systems: SystemName[];
  runs: number | undefined;
  from: string[];
  out: string | undefined;
  churnMinutes: number | undefined;
  publish: boolean;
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
  if (isRedraw && runs !== undefined) throw new InputError('with --from, --runs needs --rows or --systems to measure');
  const chosen = someOf('systems', systems, SYSTEMS);
  const trials = isRedraw ? [] : someOf('rows', rows, TRIALS);
  const empty = trials.filter((trial) => chosen.every((system) => LEFT_OUT[trial]?.includes(system)));
  if (rows !== undefined && empty[0])
    throw new InputError(`the row ${empty[0]} has no figure for ${chosen.join(' or ')}`);
  return {
    trials: trials.filter((trial) => !empty.includes(trial)),
    systems: chosen,
    runs: countOf('runs', runs, 50),
    from: from.map((file) => resolve(cwd, file)),
    out: out && resolve(cwd, out),
    churnMinutes: countOf('churn', churn, 1440),
    publish,
  };
}
