import type { Series, SystemName } from './results.ts';

export interface Row {
  title: string;
  /** More Gbit/s are better, and less of every other. */
  unit: 's' | 'ms' | 'MiB' | 'KiB' | '%' | 'Gbit/s';
  /** What each variant is called. */
  variants?: Record<string, string>;
  isCharted?: boolean;
  /** A system whose default figure would mislead as a bar, so that only its variants are drawn. */
  uncharted?: SystemName;
}

const HELPERS = { alone: 'without log helpers', shared: 'as PSS' };

const NETWORK = { network: 'on a network' };

const TABLE = {
  'start-1': { title: 'submit → 1 started', unit: 's', variants: NETWORK, isCharted: true },
  'start-30': { title: 'submit → 30 started', unit: 's', variants: NETWORK, isCharted: true },
  command: { title: 'command line → 1 started', unit: 's', isCharted: true },
  kill: {
    title: 'container killed → running again',
    unit: 's',
    variants: { tuned: 'no delay', ...NETWORK },
    isCharted: true,
  },
  cut: { title: 'host cut off → replaced', unit: 's', variants: { tuned: 'short timeout' }, isCharted: true },
  roll: {
    title: 'roll 12 replicas, one at a time',
    unit: 's',
    variants: { tuned: 'no healthy time', held: 'open connections' },
    isCharted: true,
  },
  'rss-manager': { title: 'RSS, manager with worker', unit: 'MiB', variants: HELPERS },
  'rss-worker': { title: 'RSS, worker', unit: 'MiB', variants: HELPERS },
  'rss-host': {
    title: 'RSS of a worker and its dockerd',
    unit: 'MiB',
    variants: HELPERS,
    isCharted: true,
    uncharted: 'nomad',
  },
  'cpu-manager': { title: 'idle CPU, manager’s host', unit: '%', isCharted: true },
  'cpu-worker': { title: 'idle CPU, worker’s host', unit: '%', isCharted: true },
  written: { title: 'written to disk in an idle minute', unit: 'KiB' },
  list: { title: 'list command', unit: 'ms', isCharted: true },
  throughput: { title: 'throughput between two hosts', unit: 'Gbit/s', isCharted: true },
} satisfies Record<string, Row>;

export type RowName = keyof typeof TABLE;
export const ROWS: Record<RowName, Row> = TABLE;
export const ROW_NAMES = Object.keys(ROWS) as RowName[];

/** Berth's median is held against `times` that of a series, or against a fixed figure. A tie fails a strict one. */
export type Target = { row: RowName; words: string } & (
  | { against: Series; times: number; isStrict?: boolean }
  | { limit: number }
);

const notBehind = (row: RowName, against: Series, whom: string): Target => ({
  row,
  words: `not behind ${whom}`,
  against,
  times: 1,
});

const ahead = (row: RowName, against: Series, words: string): Target => ({
  row,
  words,
  against,
  times: 1,
  isStrict: true,
});

export const TARGETS: Target[] = [
  ...(['start-1', 'start-30'] as const).flatMap((row): Target[] => [
    { row, words: 'within 1.2× Docker alone', against: 'docker', times: 1.2 },
    { row, words: 'within 1.2× Docker on a network', against: 'docker:network', times: 1.2 },
    notBehind(row, 'swarm', 'Swarm'),
    notBehind(row, 'swarm:network', 'Swarm on a network'),
    notBehind(row, 'nomad', 'Nomad'),
  ]),
  { row: 'kill', words: '10× sooner than Swarm', against: 'swarm', times: 0.1 },
  notBehind('kill', 'swarm:tuned', 'Swarm with no delay'),
  notBehind('kill', 'nomad:tuned', 'Nomad with no delay'),
  { row: 'cut', words: '2× sooner than Swarm', against: 'swarm', times: 0.5 },
  { row: 'roll', words: '2× sooner than Swarm', against: 'swarm', times: 0.5 },
  { row: 'rss-manager', words: 'at most 120 MiB', limit: 120 },
  ahead('rss-manager', 'nomad:alone', 'below Nomad without its helpers'),
  { row: 'rss-worker', words: 'at most 85 MiB', limit: 85 },
  ahead('rss-worker', 'nomad:alone', 'below Nomad without its helpers'),
  ahead('cpu-manager', 'swarm', 'less than Swarm'),
  ahead('cpu-worker', 'swarm', 'less than Swarm'),
  { row: 'written', words: 'nothing', limit: 0 },
  ahead('list', 'nomad', 'sooner than Nomad'),
  notBehind('throughput', 'swarm', 'Swarm’s overlay'),
];
