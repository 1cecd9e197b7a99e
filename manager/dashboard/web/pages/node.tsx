import type { VNode } from 'preact';
import type { OverviewNode } from '../../../../shared/api/overview.ts';
import { formatBytes, plural } from '../../../../shared/util/quantity.ts';
import { Facts, Heading, Note, Tabs } from '../components/basics.tsx';
import { Events } from '../components/events.tsx';
import { NodeMeters } from '../components/meters.tsx';
import { DrainProgress, NodeActions, RemoveLabel } from '../components/node-actions.tsx';
import { hardwareOf } from '../components/node-card.tsx';
import { TaskTable } from '../components/tasks.tsx';
import { call } from '../data/api.ts';
import { useLoaded } from '../data/hooks.ts';
import { useUsage } from '../data/live.ts';
import type { Model } from '../data/model.ts';
import { linkTo } from '../data/route.ts';
import { nodeStatus } from '../data/status.ts';

function About({ node }: { node: OverviewNode }): VNode {
  const { name } = node;
  const loaded = useLoaded(name, node, (signal) => call('GET /v1/nodes/:name', { params: { name }, signal }));
  const { fingerprint, network } = loaded.answer ?? {};
  const fact = (...names: string[]): string => names.flatMap((each) => fingerprint?.attributes?.[each] ?? []).join(' ');
  const devices = node.devices.map(({ id, model, type, memoryBytes, healthy, tasks }) => (
    <div key={id} title={id}>
      {model}{' '}
      <span class="muted">
        {[type, memoryBytes && formatBytes(memoryBytes), healthy || 'unhealthy', plural(tasks, 'task')]
          .filter((part) => typeof part === 'string')
          .join(' · ')}
      </span>
    </div>
  ));
  return (
    <Facts
      facts={[
        ['Address', node.address],
        ['Role', node.role],
        ['Processor', hardwareOf(node)],
        ['System', fact('os.name', 'os.version')],
        ['Kernel', fact('kernel.version')],
        ['Docker', fact('engine.version')],
        ['Agent', node.agentVersion],
        ['Datacenter', node.datacenter],
        ['Class', node.class],
        ['Cluster network', network?.obstacle ?? network?.subnet],
        ['Devices', devices.length > 0 && devices],
      ]}
    />
  );
}

function Labels({ node }: { node: OverviewNode }): VNode {
  const labels = Object.entries(node.labels);
  if (labels.length === 0) return <p class="muted">No labels</p>;
  return (
    <ul class="labels" aria-label="Labels">
      {labels.map(([key, value]) => (
        <li key={key}>
          <code>
            <bdi>{key}</bdi>=<bdi>{value}</bdi>
          </code>
          <RemoveLabel node={node.name} label={key} />
        </li>
      ))}
    </ul>
  );
}

export function NodePage({ node, tab, model }: { node: OverviewNode; tab: string; model: Model }): VNode {
  const { name, engineError, networkProblem } = node;
  const current = tab === 'events' ? tab : 'tasks';
  return (
    <>
      <Heading title={name} above={<a href="#/">Cluster</a>} status={nodeStatus(node)}>
        <NodeActions node={node} />
      </Heading>
      {engineError !== null && <Note tone="bad">Docker can't be reached: {engineError}</Note>}
      {networkProblem !== null && <Note tone="warn">Network: {networkProblem}</Note>}
      {node.availability === 'drain' && node.tasks > 0 && <DrainProgress name={name} version={model.version} />}
      <div class="columns">
        <section class="card padded" aria-label="About">
          <About node={node} />
          <Labels node={node} />
        </section>
        <section class="card padded" aria-label="Resources">
          <NodeMeters node={node} usage={useUsage().get(name)} />
        </section>
      </div>
      <Tabs tabs={['tasks', 'events']} current={current} linkOf={(each) => linkTo('nodes', name, each)} />
      {current === 'tasks' && <TaskTable tasks={model.tasksByNode.of(name)} of={{ kind: 'node', name }} />}
      {current === 'events' && <Events model={model} about={(event) => event.node === name} />}
    </>
  );
}
