// A check that can't fail proves nothing. So a run ends by showing each check a fault that was planted for it.
import { settle } from '../report.ts';
import type { Cluster } from './cluster.ts';
import { inspect } from './leftovers.ts';
import { type Service, STACK } from './services.ts';

const overwrite = (file: string, atKiB: number, kiB: number): string =>
  `dd if=/dev/urandom of="${file}" bs=1024 seek=${atKiB} count=${kiB} conv=notrunc 2>/dev/null`;

/** Scripts that spoil a few pages of a program's data. */
const DAMAGE: Record<string, string> = {
  postgres: overwrite('$(ls -S $PGDATA/base/*/* | head -n 1)', 4004, 1),
  sqlite: overwrite('/data/db', 2000, 64),
  mmap: overwrite('/data/ring', 1200, 128),
};

/** Starts a second container on no data, beside the service's own. */
async function missedTwin({ lab }: Cluster, service: Service, host: string): Promise<string[]> {
  const flags = ['--detach', '--network=none', '--tmpfs=/data', `--volume=${service.folder}:/suite`];
  const id = await lab.docker(host, 'run', ...flags, service.program.image, 'sh', '/suite/run.sh');
  let found = '';
  const missed = await settle(async () => {
    found += service.history.judge([]).join();
    return ['another container was alive', 'started without', 'had started'].filter((words) => !found.includes(words));
  }, 30_000);
  await lab.docker(host, 'rm', '--force', id);
  return missed;
}

/** Gives the planted faults that the checks missed. It spoils a history, and stops the stack. */
export async function plantFaults(cluster: Cluster): Promise<string[]> {
  const { services } = cluster;
  const hosts = await Promise.all(services.map((service) => cluster.hostOf(service)));
  const missed = await missedTwin(
    cluster,
    services.at(-1) as Service,
    cluster.hosts.find((host) => host !== hosts.at(-1)) ?? '',
  );
  await cluster.berth('stop', STACK);
  for (const [index, service] of services.entries()) {
    const line = await inspect(cluster, service, hosts[index] ?? '', DAMAGE[service.program.name]);
    cluster.report.note(`PLANTED in ${service.name}: ${line}`);
    if (!line.startsWith('damaged ')) missed.push(`damage to ${service.name}`);
  }
  return missed.map((words) => `the checks missed a planted fault: "${words}"`);
}
