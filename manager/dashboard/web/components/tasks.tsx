import type { VNode } from 'preact';
import type { OverviewTask } from '../../../../shared/api/overview.ts';
import type { TaskStats } from '../../../../shared/protocol/usage.ts';
import { formatBytes } from '../../../../shared/util/quantity.ts';
import { useTaskUsage } from '../data/live.ts';
import { linkTo } from '../data/route.ts';
import { CONDITION_TONES } from '../data/status.ts';
import { Empty, Paged, Pill } from './basics.tsx';
import type { Target } from './service-actions.tsx';
import { nameOf } from './service-actions.tsx';

function Remark({ task: { service, condition, reason } }: { task: OverviewTask }): VNode {
  const isAsked = condition === 'pending' || condition === 'waiting';
  return isAsked ? <a href={linkTo('services', service, 'why')}>Why?</a> : <span>{reason}</span>;
}

const SPARK = { width: 60, height: 16 };

/** The latest figure, and a line of the earlier ones. `least` keeps noise from filling the height. */
function Trend({
  amounts,
  least,
  text,
}: {
  amounts: (number | null)[];
  least: number;
  text(amount: number): string;
}): VNode | null {
  const known = amounts.filter((amount) => amount !== null);
  const [latest, top] = [amounts.at(-1), Math.max(least, ...known)];
  if (typeof latest !== 'number') return null;
  const step = SPARK.width / Math.max(1, known.length - 1);
  const points = known.map((amount, at) => `${at * step},${(1 - amount / top) * (SPARK.height - 2) + 1}`);
  return (
    <span class="trend" title={`at most ${text(Math.max(...known))} while this page has been open`}>
      <svg {...SPARK} aria-hidden="true">
        <polyline points={points.join(' ')} />
      </svg>
      {text(latest)}
    </span>
  );
}

function UsageCells({ history = [] }: { history: TaskStats[] | undefined }): VNode {
  return (
    <>
      <td>
        <Trend amounts={history.map(({ cpus }) => cpus)} least={0.1} text={(cpus) => `${cpus.toFixed(2)} CPUs`} />
      </td>
      <td>
        <Trend amounts={history.map(({ memoryBytes }) => memoryBytes)} least={1} text={formatBytes} />
      </td>
    </>
  );
}

interface Props {
  tasks: OverviewTask[];
  of: { kind: Target['kind'] | 'node'; name: string };
}

/** In a long table the tasks that aren't running come first, or one among thousands would never be found. */
export function TaskTable({ tasks, of: { kind, name } }: Props): VNode {
  const usage = useTaskUsage(kind === 'node' ? { node: name } : { of: nameOf({ kind, name }) });
  if (tasks.length === 0) return <Empty title="No tasks" />;
  const isFine = ({ condition }: OverviewTask): boolean => condition === 'running';
  const sorted = tasks.length > 20 ? [...tasks.filter((task) => !isFine(task)), ...tasks.filter(isFine)] : tasks;
  return (
    <Paged items={sorted} size={100}>
      {(shown) => (
        <table class="card rows">
          <thead>
            <tr>
              <th>Task</th>
              <th>State</th>
              {kind !== 'node' && <th>Node</th>}
              <th>CPU</th>
              <th>Memory</th>
              <th>Restarts</th>
              <th>Reason</th>
            </tr>
          </thead>
          <tbody>
            {shown.map((task) => (
              <tr key={task.id}>
                <th scope="row" title={task.id}>
                  {kind !== 'service' ? <a href={linkTo('services', task.service)}>{task.service}</a> : task.service}
                  <span class="muted">.{task.slot}</span> {task.earlier && <span class="tag">earlier release</span>}
                </th>
                <td>
                  <Pill tone={CONDITION_TONES[task.condition]} label={task.condition} />
                </td>
                {kind !== 'node' && <td>{task.node && <a href={linkTo('nodes', task.node)}>{task.node}</a>}</td>}
                <UsageCells history={usage.get(task.id)} />
                <td data-name="restarts" class={task.restarts === 0 ? 'muted none' : undefined}>
                  {task.restarts}
                </td>
                <td class="wide">
                  <Remark task={task} />
                </td>
              </tr>
            ))}
          </tbody>
        </table>
      )}
    </Paged>
  );
}
