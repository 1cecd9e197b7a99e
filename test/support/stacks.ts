import { expect } from 'vitest';
import { eventually } from './eventually.ts';
import { BOX_1, httpGet, SERVE } from './lab.ts';

/** A service that answers with its image's tag, on a host port that Docker chooses. */
export function web(deploy = {}, keys = {}) {
  return { image: BOX_1, command: SERVE, ports: ['80'], deploy, ...keys };
}

/** A Compose file with one service, `web`. */
export function webStack(deploy = {}, keys = {}) {
  return { services: { web: web(deploy, keys) } };
}

/** Port 8080 of the node where the task runs. */
export const HOST_PORT = { target: 80, published: 8080, mode: 'host' };

export function pinnedTo(node) {
  return { placement: { constraints: [`node.hostname == ${node}`] } };
}

/** How many running tasks each node has. */
export function spread(tasks) {
  const counts = {};
  for (const { node, state } of tasks) if (state === 'running') counts[node] = (counts[node] ?? 0) + 1;
  return counts;
}

export function containerIds(tasks) {
  return tasks.map((task) => task.containerId).sort();
}

/** What a task answers on the port that `ps` shows for it. */
export function pageOf(task) {
  expect(task.ports).toHaveLength(1);
  const [{ address, published }] = task.ports;
  return eventually(() => httpGet(`http://${address}:${published}/`));
}

/** Waits until a stack's running tasks lie on the nodes as given, and gives them. */
export function settled(cluster, stack, counts) {
  return eventually(async () => {
    const tasks = await cluster.ps(stack);
    expect(spread(tasks)).toEqual(counts);
    return tasks.filter((task) => task.state === 'running');
  });
}

/** The services with `together: false`, so that each moves or waits by its own data. */
export function apart(services) {
  const freed = (service) => ({ ...service, 'x-berth': { together: false, ...service['x-berth'] } });
  return Object.fromEntries(Object.entries(services).map(([name, service]) => [name, freed(service)]));
}
