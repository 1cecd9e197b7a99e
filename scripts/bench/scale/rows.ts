import { formatBytes } from '../../../shared/util/quantity.ts';
import type { Deciding, Times } from '../deciding/index.ts';
import type { Figures, Span } from './measure.ts';
import type { Latency } from './probes.ts';

/** They are set for 5,000 nodes. */
const TARGETS = {
  decideMs: 1200,
  tasksPerSecond: 20_000,
  peakBytes: 1024 ** 3,
  changeMs: 5,
  latencyMs: 100,
  restartMs: 30_000,
  growth: 12,
};

export interface Row {
  what: string;
  figure: string;
  /** Left out: the row is only for information. */
  target?: { text: string; isMet: boolean };
}

const count = (value: number): string => Math.round(value).toLocaleString('en');
const seconds = (ms: number): string => `${(ms / 1000).toFixed(2)} s`;
const span = ({ wallMs, cpuMs }: Span): string => `${seconds(wallMs)} (CPU ${seconds(cpuMs)})`;
const latency = ({ medianMs, p99Ms, maxMs, failure }: Latency): string =>
  `median ${count(medianMs)}, p99 ${count(p99Ms)}, at most ${count(maxMs)} ms${failure ? `; ${failure}` : ''}`;

export function decidingRows({ deploy, networkedDeploy, ...changes }: Deciding): Row[] {
  const step = (what: string, { medianMs, p99Ms }: Times): Row => ({
    what: `decide on ${what}`,
    figure: `median ${medianMs.toFixed(2)} ms, p99 ${p99Ms.toFixed(2)} ms`,
  });
  const change = (what: string, times: Times): Row => ({
    ...step(what, times),
    target: { text: `median ≤ ${TARGETS.changeMs} ms`, isMet: times.medianMs <= TARGETS.changeMs },
  });
  return [
    {
      what: `decide ${count(deploy.tasks)} tasks`,
      figure: seconds(deploy.ms),
      target: { text: `≤ ${seconds(TARGETS.decideMs)}`, isMet: deploy.ms <= TARGETS.decideMs },
    },
    { what: 'and give each an address', figure: seconds(networkedDeploy.ms) },
    change('one label change', changes.labelChange),
    change('one failed task', changes.failedTask),
    step('one report', changes.report),
    step('one step of an update', changes.updateStep),
    step('one step of a job', changes.jobStep),
  ];
}

export function clusterRows(figures: Figures): Row[] {
  const { tasks, deploy, peakBytes, restart, moved, declaredDown } = figures;
  const tasksPerSecond = (tasks * 1000) / deploy.wallMs;
  const meanwhile = (what: string, times: Latency): Row => ({
    what: `${what} meanwhile`,
    figure: latency(times),
    target: { text: `p99 ≤ ${TARGETS.latencyMs} ms`, isMet: times.p99Ms <= TARGETS.latencyMs },
  });
  const lists = Object.entries(figures.listsMs).map(([name, ms]) => `${name} ${count(ms)} ms`);
  return [
    { what: 'join, all from one address', figure: span(figures.join) },
    { what: 'idle', figure: `${count((100 * figures.idle.cpuMs) / figures.idle.wallMs)}% of a core` },
    {
      what: `${count(tasks)} tasks stored and received`,
      figure: `${span(deploy)}: ${count(tasksPerSecond)} a second`,
      target: { text: `≥ ${count(TARGETS.tasksPerSecond)} a second`, isMet: tasksPerSecond >= TARGETS.tasksPerSecond },
    },
    { what: 'and listed as running', figure: span(figures.running) },
    { what: 'told of the network meanwhile', figure: formatBytes(figures.networkBytes) },
    meanwhile('API reads', figures.reads),
    meanwhile('heartbeats', figures.heartbeats),
    { what: 'lists of the whole cluster', figure: lists.join(', ') },
    {
      what: 'restart, until all agents are back',
      figure: `${span(restart)}, ${count(moved)} tasks moved`,
      target: {
        text: `≤ ${TARGETS.restartMs / 1000} s, none moved`,
        isMet: restart.wallMs <= TARGETS.restartMs && !moved,
      },
    },
    {
      what: 'nodes falsely down',
      figure: `${count(declaredDown)}; ${count(figures.redials)} agents redialled in the deploy`,
      target: { text: 'none', isMet: declaredDown === 0 },
    },
    {
      what: "the manager's peak memory",
      figure: formatBytes(peakBytes),
      target: { text: `≤ ${formatBytes(TARGETS.peakBytes)}`, isMet: peakBytes <= TARGETS.peakBytes },
    },
  ];
}

/** `measures` gives each row's name and what it reads of a run. */
export function growthRows<Run>(small: Run, large: Run, measures: Record<string, (run: Run) => number>): Row[] {
  return Object.entries(measures).map(([what, of]) => {
    const growth = of(large) / of(small);
    const target = { text: `≤ ${TARGETS.growth}×`, isMet: growth <= TARGETS.growth };
    return { what, figure: `${growth.toFixed(1)}×`, target };
  });
}

export function format(title: string, rows: Row[]): string {
  const lines = rows.map(({ what, figure, target }) => {
    const verdict = target ? `${target.text.padEnd(22)} ${target.isMet ? 'met' : 'NOT MET'}` : '';
    return `  ${what.padEnd(36)} ${figure.padEnd(48)} ${verdict}`.trimEnd();
  });
  return ['', title, ...lines].join('\n');
}
