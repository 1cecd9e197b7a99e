import { didYouMean, type Node, quote } from '../tree.ts';

/** Checks the rules that span keys or services, which can only be checked after the files are merged. */
export function checkServices(services: Node, inactive: string[]): void {
  for (const [, service] of services.entries) {
    if (!['image', 'build', 'provider'].some((key) => service.get(key)))
      service.failAtKey('the service has no "image"');
    checkAgreement(service);
    for (const [name, dependency] of service.get('depends_on')?.entries ?? []) {
      if (services.get(name)) continue;
      if (!inactive.includes(name)) {
        const hint = didYouMean(name, [...services.entries.map(([other]) => other), ...inactive]);
        dependency.failAtKey(`there is no service ${dependency.shown(name)}${hint}`);
      }
      if (dependency.get('required')?.data) {
        dependency.failAtKey(`needs the service ${quote(name)}, none of whose profiles is active`);
      }
    }
  }
  const dependencies: Edges = (service) => service.get('depends_on')?.entries ?? [];
  checkNoCycle(services, dependencies, 'services depend on each other in a cycle');
}

/** Older keys, and the key under `deploy` that says the same. */
const DEPLOY_EQUIVALENTS = {
  scale: 'replicas',
  cpus: 'resources.limits.cpus',
  mem_limit: 'resources.limits.memory',
  mem_reservation: 'resources.reservations.memory',
  pids_limit: 'resources.limits.pids',
};

function checkAgreement(service: Node): void {
  for (const [key, path] of Object.entries(DEPLOY_EQUIVALENTS)) {
    const older = service.get(key);
    const newer = path.split('.').reduce((node: Node | undefined, step) => node?.get(step), service.get('deploy'));
    const unset = key !== 'scale' && older?.text === '0';
    if (older && newer && !unset && older.data !== newer.data)
      older.fail(`differs from deploy.${path}; keep one of them`);
  }
}

/** Gives the services that a service refers to, each with the place of the reference. */
type Edges = (service: Node) => [name: string, at: Node][];

/**
 * Fails if the edges form a cycle. The search keeps its own stack, so that a long chain of services can't overflow the
 * call stack.
 */
export function checkNoCycle(services: Node, edges: Edges, cause: string): void {
  const finished = new Set<string>();
  const open = new Set<string>();
  const stack: { name: string; waiting: [string, Node][] }[] = [];
  const enter = (name: string): void => {
    open.add(name);
    const service = services.get(name);
    stack.push({ name, waiting: service ? edges(service) : [] });
  };
  for (const [root] of services.entries) {
    if (!finished.has(root)) enter(root);
    for (let top = stack.at(-1); top; top = stack.at(-1)) {
      const [name, dependency] = top.waiting.pop() ?? [];
      if (name === undefined) {
        finished.add(top.name);
        open.delete(top.name);
        stack.pop();
      } else if (open.has(name)) {
        const trail = [...open];
        const cycle = [...trail.slice(trail.indexOf(name)), name];
        dependency?.failAtKey(`${cause}: ${cycle.join(' -> ')}`);
      } else if (!finished.has(name)) {
        enter(name);
      }
    }
  }
}
