import type { ServiceView, TaskView } from '../../shared/api/schemas.ts';
import { shapeOf, VERSION_LABEL } from './ledger.ts';
import { FLOATING_ADDRESS } from './network.ts';
import type { Site } from './site.ts';
import { page, type Tenant } from './tenant.ts';

// Each check gives what is wrong. Those of containers ask the engines, and take nothing on the manager's word.

export const servicesOf = ({ admin }: Site): Promise<ServiceView[]> => admin.call('GET', '/v1/services');

export async function lostChanges(site: Site, tenants: Tenant[]): Promise<string[]> {
  const services = await servicesOf(site);
  return tenants.flatMap(({ ledger }) => ledger.compare(services));
}

export async function wrongContainers(site: Site): Promise<string[]> {
  const services = await servicesOf(site);
  const tasks = await site.admin.call<TaskView[]>('GET', '/v1/tasks');
  const lists = site.hosts.map(async (host) =>
    (await site.lab.engine(host).listContainers()).map((container) => ({ host, ...container })),
  );
  const containers = (await Promise.all(lists)).flat();
  const wrong: string[] = [];
  const addresses = new Set<string | undefined>();
  for (const { host, Id, Names, Labels, NetworkSettings } of containers) {
    const task = tasks.find(({ containerId }) => containerId === Id);
    const version = services.find(({ name }) => name === task?.service)?.labels[VERSION_LABEL];
    const address = Object.values(NetworkSettings.Networks)[0]?.IPAddress;
    const runs = `${host} runs the container ${Names[0]}`;
    if (!task?.up || task.desired !== 'running' || task.node !== host) wrong.push(`${runs}, which no task wants`);
    else if (Labels[VERSION_LABEL] !== version) wrong.push(`${runs} at ${Labels[VERSION_LABEL]}, not ${version}`);
    else if (address !== task.address || addresses.has(address)) wrong.push(`${runs} at ${address}, not its own`);
    addresses.add(address);
  }
  for (const { name, desired, running, reason, update } of services) {
    const count = containers.filter(({ Labels }) => Labels['berth.service'] === name).length;
    if (count !== desired || running !== desired)
      wrong.push(`${name} has ${count} containers of ${desired}, and counts ${running}: ${reason}`);
    if (update && update.state !== 'completed') wrong.push(`${name}'s update is ${update.state}: ${update.message}`);
  }
  return wrong;
}

/** Through the published ports of every node, and of the floating address. */
export async function wrongAnswers(site: Site, tenants: Tenant[]): Promise<string[]> {
  const services = await servicesOf(site);
  const wrong: string[] = [];
  for (const tenant of tenants) {
    const web = shapeOf(tenant.stack, services)[`${tenant.stack}_web`];
    for (const address of [...site.hosts.map((host) => site.lab.address(host)), FLOATING_ADDRESS]) {
      wrong.push(...(await tenant.readDiary(address)));
      if (!web?.replicas) continue;
      const word = (await page(address, tenant.ports.web, 'word')).trim();
      if (word !== web.version) wrong.push(`${tenant.stack}_web has the secret ${word}, not ${web.version}`);
    }
  }
  return wrong;
}
