// The front page: the cluster's totals, the services to watch, and a card for each node.
import type { VNode } from 'preact';
import type { OverviewNode } from '../../../../shared/api/overview.ts';
import { hasWords } from '../../../../shared/util/text.ts';
import { count, Empty, Paged, Pill, Search } from '../components/basics.tsx';
import { amountsOf, Meter, sumOf } from '../components/meters.tsx';
import { NodeCard, TaskCounts } from '../components/node-card.tsx';
import { isRollingOut, Rollout } from '../components/services.tsx';
import { type UsageByNode, useUsage } from '../data/live.ts';
import type { Model } from '../data/model.ts';
import { linkTo, useRemembered } from '../data/route.ts';
import { needsAttention, nodeStatus, serviceStatus } from '../data/status.ts';

const CARDS_AT_ONCE = 48;
const MAX_WATCHED = 5;

function Totals({ model, nodes, usage }: { model: Model; nodes: OverviewNode[]; usage: UsageByNode }): VNode {
  const up = nodes.filter(({ status, connected }) => status === 'ready' && connected);
  const amounts = up.map((node) => amountsOf(node, usage.get(node.name)));
  const gpus = amounts.flatMap((each) => each.gpus);
  return (
    <section class="card totals" aria-label="Totals">
      <div>
        <p class="headline">
          <b>{count(up.length)}</b> of {count(nodes.length)} nodes up
        </p>
        <TaskCounts tasks={model.tasks.values()} />
      </div>
      <Meter label="CPU" unit="CPUs" {...sumOf(amounts.map(({ cpu }) => cpu))} />
      <Meter label="Memory" unit="GiB" {...sumOf(amounts.map(({ memory }) => memory))} />
      {gpus.length > 0 && <Meter label="GPU memory" unit="GiB" {...sumOf(gpus)} />}
    </section>
  );
}

/** The services that are in trouble, and then those that are being updated. */
function Watchlist({ model }: { model: Model }): VNode | null {
  const watched = model.services
    .list()
    .filter((service) => service.reason !== null || service.running < service.desired || isRollingOut(service))
    .map((service) => ({ service, status: serviceStatus(service, model.tasksByService.of(service.name)) }))
    .filter(({ service, status }) => needsAttention(status) || isRollingOut(service))
    .sort((a, b) => Number(needsAttention(b.status)) - Number(needsAttention(a.status)));
  if (watched.length === 0) return null;
  return (
    <ul class="card watchlist" aria-label="Services to watch">
      {watched.slice(0, MAX_WATCHED).map(({ service, status }) => (
        <li key={service.name}>
          <Pill {...status} />
          <a href={linkTo('services', service.name)}>{service.name}</a>
          {needsAttention(status) ? (
            <span class="muted">{service.update?.message ?? service.reason}</span>
          ) : (
            <Rollout service={service} />
          )}
        </li>
      ))}
      {watched.length > MAX_WATCHED && (
        <li>
          <a href="#/stacks">and {count(watched.length - MAX_WATCHED)} more</a>
        </li>
      )}
    </ul>
  );
}

/**
 * A dot for each node, for clusters with too many for cards. Keyboard users reach the same nodes through the filter.
 */
function NodeDots({ nodes }: { nodes: OverviewNode[] }): VNode {
  return (
    <div class="card node-dots" aria-hidden="true">
      {nodes.map((node) => {
        const { tone, label } = nodeStatus(node);
        const title = `${node.name}: ${label}`;
        return (
          // biome-ignore lint/a11y/useAnchorContent: a mark, which is hidden from screen readers
          <a key={node.name} class={`dot ${tone}`} href={linkTo('nodes', node.name)} title={title} tabIndex={-1} />
        );
      })}
    </div>
  );
}

export function ClusterMap({ model }: { model: Model }): VNode {
  const usage = useUsage();
  const [typed, setTyped] = useRemembered('filter', '');
  const nodes = model.nodes.list();
  const found = nodes.filter((node) =>
    hasWords(typed, () => [
      ...[node.name, node.address, node.role, nodeStatus(node).label, node.platform?.arch, node.cpuModel],
      ...Object.entries(node.labels).map(([key, value]) => `${key}=${value}`),
      ...node.devices.flatMap(({ vendor, type, model }) => [vendor, type, model]),
      ...model.tasksByNode.of(node.name).flatMap(({ service, condition }) => [service, condition]),
    ]),
  );
  return (
    <>
      <h1 class="unseen" tabIndex={-1}>
        Cluster
      </h1>
      {nodes.length > 0 && <Totals model={model} nodes={nodes} usage={usage} />}
      <Watchlist model={model} />
      <div class="toolbar">
        <h2>Nodes</h2>
        <span class="legend" aria-hidden="true">
          <i class="used" /> used <i class="reserved" /> reserved
        </span>
        <Search label="Filter by name, label or service" text={typed} onText={setTyped} />
      </div>
      {nodes.length === 0 && (
        <Empty title="No node has joined yet">
          Run <code>berth token agent</code> on the manager, and <code>berth agent --join TOKEN</code> on each machine.
        </Empty>
      )}
      {nodes.length > 0 && found.length === 0 && <Empty title="No node matches" />}
      {nodes.length > CARDS_AT_ONCE && found.length > 0 && <NodeDots nodes={found} />}
      <Paged key={typed} items={found} size={CARDS_AT_ONCE}>
        {(shown) => (
          <div class="map">
            {shown.map((node) => (
              <NodeCard
                key={node.id}
                node={node}
                tasks={model.tasksByNode.of(node.name)}
                usage={usage.get(node.name)}
              />
            ))}
          </div>
        )}
      </Paged>
    </>
  );
}
