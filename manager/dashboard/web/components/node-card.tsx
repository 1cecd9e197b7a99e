import type { VNode } from 'preact';
import { useMemo } from 'preact/hooks';
import type { OverviewNode, OverviewTask } from '../../../../shared/api/overview.ts';
import type { NodeUsage } from '../../../../shared/protocol/usage.ts';
import { linkTo } from '../data/route.ts';
import { CONDITION_TONES, countConditions, nodeStatus } from '../data/status.ts';
import { count, Dot, Pill } from './basics.tsx';
import { NodeMeters } from './meters.tsx';

/** Beyond this many services, a card shows a mark for each task in place of names. */
const MAX_NAMED = 14;
const MAX_MARKS = 120;

export function hardwareOf({ platform, cpuModel }: OverviewNode): string {
  const arch = platform && [platform.arch, platform.variant].filter(Boolean).join('/');
  return [cpuModel, arch].filter(Boolean).join(' · ');
}

/** Lists the devices that have no meter or are unhealthy. Identical devices are counted instead of repeated. */
function devicesOf({ devices }: OverviewNode): string[] {
  const counts = new Map<string, number>();
  for (const { model, healthy } of devices.filter((each) => each.memoryBytes === null || !each.healthy)) {
    const name = healthy ? model : `${model} (unhealthy)`;
    counts.set(name, (counts.get(name) ?? 0) + 1);
  }
  return [...counts].map(([name, alike]) => (alike > 1 ? `${alike} × ${name}` : name));
}

export function TaskCounts({ tasks }: { tasks: Iterable<OverviewTask> }): VNode {
  return (
    <span class="task-counts">
      {countConditions(tasks).map(([condition, amount]) => (
        <span key={condition}>
          <Dot tone={CONDITION_TONES[condition]} />
          {count(amount)} {condition}
        </span>
      ))}
    </span>
  );
}

/** A card's tasks. Tab skips their links, or crossing the map would take minutes; the node's page lists them. */
function Tasks({ tasks }: { tasks: OverviewTask[] }): VNode {
  const alike = new Map<string, { task: OverviewTask; amount: number }>();
  for (const task of tasks) {
    const key = `${task.service} ${task.condition}`;
    alike.set(key, { task, amount: (alike.get(key)?.amount ?? 0) + 1 });
  }
  if (tasks.length === 0) return <p class="muted">No tasks</p>;
  if (alike.size > MAX_NAMED) {
    return (
      <>
        <div class="marks" aria-hidden="true">
          {tasks.slice(0, MAX_MARKS).map(({ id, service, slot, condition }) => (
            <i key={id} class={`dot ${CONDITION_TONES[condition]}`} title={`${service}.${slot}: ${condition}`} />
          ))}
        </div>
        <TaskCounts tasks={tasks} />
      </>
    );
  }
  return (
    <div class="chips">
      {[...alike].map(([key, { task, amount }]) => (
        <a
          key={key}
          class={`chip ${CONDITION_TONES[task.condition]}`}
          href={linkTo('services', task.service)}
          tabIndex={-1}
          title={[task.condition, task.reason].filter(Boolean).join(': ')}
        >
          <Dot tone={CONDITION_TONES[task.condition]} />
          <span>{task.service}</span>
          {amount > 1 && <b>×{amount}</b>}
          <span class="unseen">{task.condition}</span>
        </a>
      ))}
    </div>
  );
}

interface Props {
  node: OverviewNode;
  tasks: OverviewTask[];
  usage: NodeUsage | undefined;
}

/** A node's card on the map. It is memoised, so that a change redraws only the cards that it affects. */
export function NodeCard({ node, tasks, usage }: Props): VNode {
  return useMemo(() => {
    const status = nodeStatus(node);
    const devices = devicesOf(node);
    return (
      <article class={`card node is-${status.tone}`} aria-label={node.name}>
        <header>
          <h3>
            <a href={linkTo('nodes', node.name)}>{node.name}</a>
          </h3>
          {node.role === 'manager' && <span class="tag">manager</span>}
          <Pill {...status} />
        </header>
        <p class="hardware">{[hardwareOf(node), node.address].filter(Boolean).join(' · ')}</p>
        <NodeMeters node={node} usage={usage} />
        {devices.length > 0 && <p class="hardware devices">{devices.join(' · ')}</p>}
        <footer>
          <Tasks tasks={tasks} />
        </footer>
      </article>
    );
  }, [node, tasks, usage]);
}
