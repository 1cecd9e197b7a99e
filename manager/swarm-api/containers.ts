import type { ClusterSnapshot, Collection } from './collection.ts';
import { type Container, summaryOf } from './container-json.ts';
import { networkOf, portsOf } from './container-network.ts';
import { type ContainerTask, hasContainer, imageNamesOf, labelsOf, nameOf, phaseOf } from './container-status.ts';
import { idOf } from './encoding.ts';
import { Filters } from './filters.ts';
import { DockerError } from './http.ts';
import { overridesFor } from './traefik.ts';

const FILTER_KEYS = [
  ...['id', 'name', 'label', 'status', 'health', 'exited', 'ancestor', 'before', 'since'],
  ...['network', 'volume', 'publish', 'expose', 'is-task', 'isolation'],
];
/** The values that Docker accepts for these filters. */
const VALUES = {
  status: /^(created|running|paused|restarting|removing|exited|dead)$/,
  health: /^(starting|healthy|unhealthy|none)$/,
  exited: /^-?\d+$/,
  'is-task': /^(0|1|true|false)$/,
  publish: /^\d{1,5}(-\d{1,5})?(\/(tcp|udp|sctp))?$/,
  expose: /^\d{1,5}(-\d{1,5})?(\/(tcp|udp|sctp))?$/,
};

function allTasks({ state }: ClusterSnapshot): ContainerTask[] {
  return [...state.tasks.values()].filter(hasContainer).sort((a, b) => b.serial - a.serial);
}

/** Returns a function that describes a task's container. The function is valid for one read of the state. */
function describer(cluster: ClusterSnapshot): (task: ContainerTask) => Container {
  const overridesOf = overridesFor(cluster.state);
  return (task) => {
    const node = cluster.state.nodes.get(task.nodeId);
    return {
      id: task.status.containerId,
      task,
      ...phaseOf(task, node),
      labels: { ...labelsOf(task, node), ...overridesOf(task) },
      network: networkOf(cluster, task, node),
    };
  };
}

/** Finds a container by id, name or id prefix. If several have one `container_name`, the newest running one wins. */
function findTask(cluster: ClusterSnapshot, term: string): ContainerTask {
  const tasks = [...cluster.state.tasks.values()].filter(hasContainer);
  const named = tasks.filter((task) => task.status.containerId === term || nameOf(task) === term.replace(/^\//, ''));
  const [newest] = named.sort((a, b) => Number(!a.status.up) - Number(!b.status.up) || b.serial - a.serial);
  const [found, another] = newest ? [newest] : tasks.filter(({ status }) => status.containerId.startsWith(term));
  if (another) throw new DockerError(400, `multiple IDs found with provided prefix: ${term}`);
  if (!found) throw new DockerError(404, `No such container: ${term}`);
  return found;
}

/** `wanted` has values such as `80` and `8000-8080/udp`. */
function hasPort(wanted: string[], task: ContainerTask, side: 'published' | 'target'): boolean {
  if (wanted.length === 0) return true;
  const ports = portsOf(task);
  return wanted.some((text) => {
    const [range = '', protocol = 'tcp'] = text.split('/');
    const [first = 0, last = first] = range.split('-').map(Number);
    return ports.some(
      (port) => port.protocol === protocol && (port[side] ?? -1) >= first && (port[side] ?? -1) <= last,
    );
  });
}

function matcherOf(cluster: ClusterSnapshot, filters: Filters): (container: Container) => boolean {
  for (const [key, pattern] of Object.entries(VALUES)) {
    const wrong = filters.get(key).find((value) => !pattern.test(value));
    if (wrong !== undefined) throw new DockerError(400, `invalid filter '${key}=${wrong}'`);
  }
  const hasName = filters.matcher('name');
  const serialsOf = (key: string): number[] => filters.get(key).map((term) => findTask(cluster, term).serial);
  const [before, since] = [Math.min(...serialsOf('before')), Math.max(...serialsOf('since'))];
  const isOn = ({ network }: Container): boolean =>
    filters.get('network').length === 0 ||
    network.attachments.some(
      ({ network: name }) => filters.is('network', name) || filters.begins('network', idOf('network', name)),
    );
  return (container) => {
    const { id, task, status, health = 'none', labels } = container;
    const { image, mounts = [] } = task.spec.container;
    const { exitCode = 0, details } = task.status;
    return (
      task.serial < before &&
      task.serial > since &&
      filters.begins('id', id) &&
      [nameOf(task), `/${nameOf(task)}`].some(hasName) &&
      filters.labelled('label', labels, 'engine') &&
      filters.is('status', status) &&
      filters.is('health', health) &&
      filters.is('exited', ...(status === 'exited' ? [String(exitCode)] : [])) &&
      filters.is('ancestor', ...imageNamesOf(image), details?.imageId ?? image) &&
      filters.is(
        'volume',
        ...mounts.flatMap((mount) => [mount.target, ('source' in mount && mount.source) || mount.target]),
      ) &&
      // `is-task` means a Swarm task, and the node's own engine would say that this container is none.
      filters.is('is-task', 'false', '0') &&
      isOn(container) &&
      hasPort(filters.get('publish'), task, 'published') &&
      hasPort(filters.get('expose'), task, 'target')
    );
  };
}

/** The containers that match the query, newest first. */
function select(cluster: ClusterSnapshot, query: URLSearchParams): Container[] {
  const filters = new Filters(query, FILTER_KEYS);
  const limit = Number(query.get('limit'));
  if (!Number.isInteger(limit)) throw new DockerError(400, 'invalid value for limit: write a whole number');
  const wantsAll =
    !/^(|0|no|false|none)$/i.test(query.get('all') ?? '') || limit > 0 || filters.get('status').length > 0;
  const matches = matcherOf(cluster, filters);
  return allTasks(cluster)
    .map(describer(cluster))
    .filter((container) => (wantsAll || container.status === 'running') && matches(container))
    .slice(0, limit > 0 ? limit : undefined);
}

export const CONTAINERS: Collection<Container> = {
  select,
  find: (cluster, term) => describer(cluster)(findTask(cluster, term)),
  presenter:
    ({ nowMs }) =>
    (container) =>
      summaryOf(container, nowMs),
};
