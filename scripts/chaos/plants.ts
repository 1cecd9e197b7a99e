import type { TaskView } from '../../shared/api/schemas.ts';
import { BOX_1 } from '../lab/lab.ts';
import { lostChanges, wrongAnswers, wrongContainers } from './checks.ts';
import { inventory, leaks } from './leaks.ts';
import { AGENT_DATA, type Site } from './site.ts';
import type { Tenant } from './tenant.ts';

// A check that can't fail proves nothing. So each, once it has passed, is shown a fault that was planted for it.

const LEAKS: [finding: string, script: string][] = [
  ['container planted', `docker create --name planted ${BOX_1} true`],
  ['network planted', 'docker network create planted'],
  ['iptables rule -A INPUT -s 192.0.2.1', 'iptables -A INPUT -s 192.0.2.1 -j DROP'],
  ['nftables rule in refuse', 'nft add rule ip berth refuse drop'],
  ['set element in own_tasks', 'nft add element ip berth own_tasks { 192.0.2.1 }'],
  ['mount /run/planted', 'mount --mkdir -t tmpfs tmpfs /run/planted'],
  ['address lo 192.0.2.1', 'ip address add 192.0.2.1/32 dev lo'],
  ['bridge port planted', 'ip link add planted master berth0 type veth peer name planted-end'],
  ['secret file', 'mkdir -p /run/berth-secrets.planted/task'],
  [`file ${AGENT_DATA}`, `mkdir -p ${AGENT_DATA}/agent/resolvers/planted`],
];

function missed(found: string[], ...planted: string[]): string[] {
  const unseen = planted.filter((words) => !found.some((finding) => finding.includes(words)));
  return unseen.map((words) => `the checks missed a planted fault: "${words}"`);
}

/** Spoils the tenant's stack, which is then only fit to be removed. */
export async function plantInStack(site: Site, tenant: Tenant): Promise<string[]> {
  const { lab, admin } = site;
  const { stack } = tenant;
  const [db] = await admin.call<TaskView[]>('GET', `/v1/tasks?of=${stack}_db`);
  const host = db?.node ?? '';
  await lab.docker(host, 'exec', db?.containerId ?? '', 'sh', '-c', 'echo other >/data/diary');
  const answers = await wrongAnswers(site, [tenant]);
  const stray = await lab.docker(host, 'run', '--detach', '--network', 'none', BOX_1, 'sleep', '600');
  const containers = await wrongContainers(site);
  await lab.docker(host, 'rm', '--force', stray);
  await admin.call('POST', '/v1/scale', { replicas: { [`${stack}_db`]: 0 } });
  const changes = await lostChanges(site, [tenant]);
  return missed([...answers, ...containers, ...changes], 'had written', 'which no task wants', 'allow only');
}

export async function plantLeaks(site: Site, before: string[]): Promise<string[]> {
  await site.lab.output(site.hosts[0] ?? '', ['sh', '-ec', LEAKS.map(([, script]) => script).join('\n')]);
  await site.admin.call('POST', '/v1/networks', { name: 'planted' });
  return missed(leaks(before, await inventory(site)), 'record network/planted', ...LEAKS.map(([finding]) => finding));
}
