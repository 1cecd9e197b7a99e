// The text of plans (`plan`, `node drain --plan`, `rebalance --plan`) and of `why`.

import type { Explanation, Plan } from '../../shared/api/schemas.ts';
import { composeName, composeValue } from '../../shared/model/compose-names.ts';
import { plural } from '../../shared/util/quantity.ts';
import { compareNames } from '../../shared/util/text.ts';
import { align } from './table.ts';
import { shortList } from './text.ts';

type PlannedService = Plan['services'][number];
type TasksByNode = PlannedService['placed'];

const MAX_GROUPS = 20;
const MAX_TROUBLES = 10;

function sum(counts: number[]): number {
  return counts.reduce((total, count) => total + count, 0);
}

function total(tasks: TasksByNode): number {
  return sum(Object.values(tasks));
}

function whereRows(heading: string, tasks: TasksByNode): string[][] {
  const nodes = Object.keys(tasks).sort(compareNames);
  const counted = nodes.map((node) => (nodes.length > 1 ? `${node} (${tasks[node]})` : node));
  return nodes.length > 0 ? [[heading, `${plural(total(tasks), 'task')} on ${shortList(counted)}`]] : [];
}

function changeOf({ field, from, to }: PlannedService['changes'][number]): string {
  if (from === undefined && to === undefined) return composeName(field);
  const values = [from, to].map((value) => (value === undefined ? '(not set)' : composeValue(field, value)));
  return `${composeName(field)}: ${values.join(' -> ')}`;
}

function serviceLines({ changes, placed, start, stop, pending, reason }: PlannedService): string[] {
  const rows = [
    ...changes.map((change) => ['change', changeOf(change)]),
    ...whereRows('stop', stop),
    ...whereRows('start', start),
    ...(total(placed) === total(start) ? [] : whereRows('result', placed)),
  ];
  if (pending > 0) rows.push(['pending', [plural(pending, 'task'), reason].filter(Boolean).join(': ')]);
  else if (reason) rows.push(['note', reason]);
  if (rows.length === 0) rows.push(['note', 'no task starts or stops']);
  return align(rows).map((line) => `  ${line}`);
}

function summary({ services }: Plan, subject: string): string {
  const start = sum(services.map((service) => total(service.start)));
  const stop = sum(services.map((service) => total(service.stop)));
  const pending = sum(services.map((service) => service.pending));
  return `${subject} would start ${plural(start, 'task')}, stop ${stop} and leave ${pending} pending.`;
}

export function planLines(plan: Plan): string[] {
  const lines = plan.services.flatMap((service) => [`${service.name}: ${service.action}`, ...serviceLines(service)]);
  return [...lines, '', ...(plan.notes ?? []).map((note) => `${note}.`), summary(plan, 'A deploy')];
}

/** Renders a plan that only moves tasks. `subject` starts the summary line, such as "Draining n2". */
export function moveLines(plan: Plan, subject: string, ifNone: string): string[] {
  if (plan.services.length === 0) return [ifNone];
  return [
    ...plan.services.flatMap((service) => [`${service.name}:`, ...serviceLines(service)]),
    '',
    summary(plan, subject),
  ];
}

function groupLines({ nodes, tasks, objections }: Explanation['groups'][number]): string[] {
  const held = tasks > 0 ? ` (${plural(tasks, 'task')}${nodes.length > 1 ? ' each' : ''})` : '';
  const heading = `${shortList([...nodes].sort(compareNames))}${held}`;
  if (objections.length === 0) return [`${heading}: nothing stands in the way`];
  return [
    `${heading}:`,
    ...align(objections.map(({ filter, message }) => [filter, message])).map((line) => `  ${line}`),
  ];
}

function leftOut(count: number, noun: string): string[] {
  return count > 0 ? [`and ${plural(count, `more ${noun}`)}; --json has them all`] : [];
}

export function explanationLines({ service, summary, groups, troubles, notes = [], fix }: Explanation): string[] {
  const paragraphs = [
    [summary.split('(')[0]?.includes(service) ? summary : `${service}: ${summary}`, ...notes],
    [
      ...troubles
        .slice(0, MAX_TROUBLES)
        .map(({ task, node, message }) => `task ${task}${node ? ` on ${node}` : ''}: ${message}`),
      ...leftOut(troubles.length - MAX_TROUBLES, 'task'),
    ],
    [
      ...groups.slice(0, MAX_GROUPS).flatMap(groupLines),
      ...leftOut(sum(groups.slice(MAX_GROUPS).map(({ nodes }) => nodes.length)), 'node'),
    ],
    fix ? [`Smallest fix: ${fix}`] : [],
  ];
  return paragraphs.filter((lines) => lines.length > 0).flatMap((lines, index) => (index > 0 ? ['', ...lines] : lines));
}
