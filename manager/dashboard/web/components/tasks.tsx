import type { VNode } from 'preact';
import type { OverviewTask } from '../../../../shared/api/overview.ts';
import { useTaskUsage } from '../data/live.ts';
import { linkTo } from '../data/route.ts';
import { CONDITION_TONES } from '../data/status.ts';
import { Empty, Paged, Pill } from './basics.tsx';
import type { Target } from './service-actions.tsx';
import { nameOf } from './service-actions.tsx';
import { UsageCells } from './task-usage.tsx';

function Remark({ task: { service, condition, reason } }: { task: OverviewTask }): VNode {
  const isAsked = condition === 'pending' || condition === 'waiting';
  return isAsked ? <a href={linkTo('services', service, 'why')}>Why?</a> : <span>{reason}</span>;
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
