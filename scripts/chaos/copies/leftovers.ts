// The data that moves, failovers and restores leave behind.
import { readdir, rm } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import type { VolumeView } from '../../../shared/api/volumes.ts';
import type { Cluster } from './cluster.ts';
import { countMissing, type Holdings, holdingsIn } from './history.ts';
import { isFolder, type Service } from './services.ts';

const SCRATCH = '/srv/inspected';

/** Runs the program's check on a copy of what a host has, and gives run.sh's line. `change` is a script that runs first. */
export async function inspect({ lab }: Cluster, service: Service, host: string, change = ''): Promise<string> {
  const scratch = join(SCRATCH, service.name);
  const flags = ['--rm', '--network=none', '--entrypoint=sh', `--volume=${service.folder}:/suite:ro`];
  await lab.output(host, ['mkdir', '-p', scratch]);
  for (const [data, target] of service.mounts) {
    const source = isFolder(data) ? data : (await lab.engine(host).getVolume(data).inspect()).Mountpoint;
    await lab.output(host, ['cp', '-a', source, join(scratch, basename(data))]);
    flags.push(`--volume=${join(scratch, basename(data))}:${target}`);
  }
  const script = `${change}\nexec sh /suite/run.sh inspect`;
  const { stdout, stderr } = await lab.run(host, ['docker', 'run', ...flags, service.program.image, '-c', script]);
  await rm(lab.path(host, scratch), { recursive: true });
  return stdout.trim() || stderr;
}

/** What is wrong with the data on a host that was lost. It has to be kept, with all that was acknowledged there. */
export async function wrongSuperseded(
  cluster: Cluster,
  service: Service,
  host: string,
  wanted: Holdings,
): Promise<string[]> {
  const volumes = await cluster.get<VolumeView[]>('/v1/volumes');
  const isKept = (data: string): boolean =>
    volumes.some(({ name, node, state }) => name === data && node === host && state === 'superseded');
  const gone = service.data.filter((data) => !isKept(data));
  if (gone.length > 0) return gone.map((data) => `${host} doesn't keep ${data} as superseded`);
  const line = await inspect(cluster, service, host);
  const what = `the superseded data of ${service.name} on ${host}`;
  if (!line.startsWith('start ')) return [`${what} fails its check: ${line}`];
  const missing = countMissing(wanted, holdingsIn(line));
  return missing > 0 ? [`${what} lacks ${missing} acknowledged transactions`] : [];
}

/** Removes originals and superseded data, as the commands' own output tells a user to. */
export async function removeLeftovers(cluster: Cluster): Promise<void> {
  const volumes = await cluster.get<VolumeView[]>('/v1/volumes');
  const old = volumes.filter(({ name, state }) => (state === 'original' || state === 'superseded') && !isFolder(name));
  await Promise.all(old.map(({ name, node }) => cluster.berth('volume', 'rm', name, '--node', node)));
  for (const service of cluster.services) {
    const live = await cluster.hostOf(service);
    for (const host of cluster.hosts) {
      for (const path of service.data.filter(isFolder).map((data) => cluster.lab.path(host, data))) {
        const beside = (await readdir(dirname(path))).map((name) => join(dirname(path), name));
        const isOld = (each: string): boolean =>
          each.startsWith(`${path}.superseded-`) || (each === path && host !== live);
        for (const each of beside.filter(isOld)) await rm(each, { recursive: true });
      }
    }
  }
}
