import type { Series } from './results.ts';

export interface Row {
  title: string;
  /** More Gbit/s are better, and less of every other. */
  unit: 's' | 'ms' | 'MiB' | 'KiB' | '%' | 'Gbit/s';
  /** What each variant is called. */
  variants?: Record<string, string>;
  isCharted?: boolean;
}

const HELPERS = { alone: 'without helpers', shared: 'shared pages once' };
const RELEASE = { released: 'in 0.6.0' };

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
  'cut-image': { title: 'host cut off, 500 MB image at 100 Mbit/s', unit: 's', isCharted: true },
  boot: { title: 'engines start → 20 projects answer', unit: 's', isCharted: true },
  redeploy: { title: 'one-line edit of a 500 MB build → started', unit: 's', variants: RELEASE },
  'redeploy-slow': {
    title: 'one-line edit of a 500 MB build, at 100 Mbit/s',
    unit: 's',
    variants: RELEASE,
    isCharted: true,
  },
  roll: {
    title: 'roll 12 replicas, one at a time',
    unit: 's',
    variants: { tuned: 'no healthy time', held: 'open connections' },
    isCharted: true,
  },
  'rss-manager': { title: 'RSS, manager with worker', unit: 'MiB', variants: HELPERS },
  'rss-worker': { title: 'RSS, worker', unit: 'MiB', variants: HELPERS },
  'rss-host': { title: 'RSS with dockerd, shared pages once', unit: 'MiB', isCharted: true },
  'cpu-manager': { title: 'idle CPU, manager’s host', unit: '%', isCharted: true },
  'cpu-worker': { title: 'idle CPU, worker’s host', unit: '%', isCharted: true },
  written: { title: 'written to disk in an idle minute', unit: 'KiB' },
  list: {
    title: 'list command',
    unit: 'ms',
    variants: { request: 'Node’s one TLS request', lean: 'the same with no roots' },
    isCharted: true,
  },
  throughput: { title: 'throughput between two hosts, plain', unit: 'Gbit/s', isCharted: true },
  encrypted: { title: 'throughput through WireGuard', unit: 'Gbit/s', isCharted: true },
} satisfies Record<string, Row>;

export type RowName = keyof typeof TABLE;
export const ROWS: Record<RowName, Row> = TABLE;
export const ROW_NAMES = Object.keys(ROWS) as RowName[];

/** Berth's median is held against `times` that of a series, or against a fixed figure. A tie fails a strict one. */
export type Target = { row: RowName; words: string } & (
  | { against: Series; times: number; isStrict?: boolean }
  | { limit: number }
);

export const TARGETS: Target[] = [
  { row: 'start-1', words: '≤ 1.1× Docker on a network', against: 'docker:network', times: 1.1 },
  { row: 'start-30', words: '≤ 1.1× Docker on a network', against: 'docker:network', times: 1.1 },
  { row: 'start-30', words: '< Swarm', against: 'swarm', times: 1, isStrict: true },
  { row: 'kill', words: '≤ 0.1× Swarm', against: 'swarm', times: 0.1 },
  { row: 'cut', words: '≤ 0.5× Swarm', against: 'swarm', times: 0.5 },
  { row: 'cut-image', words: '≤ 0.33× Swarm', against: 'swarm', times: 1 / 3 },
  { row: 'boot', words: '≤ 1.2× Docker', against: 'docker', times: 1.2 },
  { row: 'redeploy', words: '≤ 0.2× 0.6.0', against: 'berth:released', times: 0.2 },
  { row: 'redeploy-slow', words: '≤ 0.2× 0.6.0', against: 'berth:released', times: 0.2 },
  { row: 'roll', words: '≤ 0.5× Swarm', against: 'swarm', times: 0.5 },
  { row: 'rss-manager', words: '≤ 130', limit: 130 },
  { row: 'rss-manager', words: '< Nomad', against: 'nomad', times: 1, isStrict: true },
  { row: 'rss-worker', words: '≤ 110', limit: 110 },
  { row: 'rss-worker', words: '< Nomad', against: 'nomad', times: 1, isStrict: true },
  { row: 'cpu-manager', words: '≤ Swarm', against: 'swarm', times: 1 },
  { row: 'cpu-worker', words: '≤ Swarm', against: 'swarm', times: 1 },
  { row: 'written', words: 'nothing', limit: 0 },
  { row: 'list', words: '≤ 1.2× one request', against: 'berth:request', times: 1.2 },
  { row: 'list', words: 'with no roots', against: 'berth:lean', times: 1.2 },
  { row: 'throughput', words: '≥ Swarm', against: 'swarm', times: 1 },
  { row: 'encrypted', words: '≥ 0.85× a bare tunnel', against: 'docker', times: 0.85 },
];
