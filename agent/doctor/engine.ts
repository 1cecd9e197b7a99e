// The doctor's checks of the Docker engine: its version, the kernel features that it found, its firewall rules and its
// disks.
import { statfs } from 'node:fs/promises';
import { isOlder } from '../../shared/model/engine-needs.ts';
import type { Finding } from '../../shared/protocol/doctor.ts';
import { systemClock } from '../../shared/util/clock.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { formatBytes } from '../../shared/util/quantity.ts';
import { DockerClient, type EngineInfo } from '../docker/client.ts';
import { engineFolders, type StorageInfo } from '../docker/storage.ts';
import { engineFindings, obstacleIn } from '../hooks/network/checks.ts';
import { finding } from '../util/finding.ts';
import { HostFiles } from '../util/host-files.ts';
import { run } from '../util/programs.ts';
import { gpuFindings } from './gpus.ts';

const OLDEST_API = '1.41';

/**
 * Checks that Docker's iptables rules are there, since only a restart of Docker puts them back after a flush. Only root
 * on the engine's own host can list them, and otherwise there is no finding.
 */
async function chainFindings(api: DockerClient, { FirewallBackend }: EngineInfo): Promise<Finding[]> {
  const bridge = await api.inspectNetwork('bridge');
  // An engine that runs with `iptables: false` has no rules, and turns masquerading off too.
  const hasRules = bridge?.Options?.['com.docker.network.bridge.enable_ip_masquerade'] === 'true';
  if (!hasRules || FirewallBackend?.Driver?.startsWith('nftables')) return [];
  const tables = ['nat', 'filter'].map((table) => run('iptables', ['-w', '-t', table, '-S']));
  const listings = await Promise.all(tables).catch(() => undefined);
  if (!listings) return [];
  const isFlushed = listings.some((listing) => !/^-A (PREROUTING|FORWARD) .*-j DOCKER/m.test(listing));
  const problem =
    isFlushed && "Docker's own firewall rules are gone, as after a flush, so it can't publish a port or make a network";
  return [finding("Docker's rules", problem, 'restart Docker on this node')];
}

export async function dockerFindings(signal: AbortSignal, agentFolder: string | undefined): Promise<Finding[]> {
  try {
    const api = new DockerClient({}, systemClock, signal);
    const { Version, ApiVersion } = await api.negotiateVersion();
    const isOld = isOlder(ApiVersion, OLDEST_API);
    // A client that has not negotiated gets the engine's newest API. Before 1.49, `docker info` leaves the firewall
    // backend out.
    const { findings, info } = await engineFindings(new DockerClient({}, systemClock, signal));
    return [
      finding('engine', isOld && `Docker is ${Version}`, 'upgrade it to 20.10 or later'),
      finding(
        'memory limits',
        info.MemoryLimit === false && "the kernel can't limit a container's memory",
        `add "cgroup_enable=memory cgroup_memory=1" to the kernel's boot parameters, and reboot`,
      ),
      finding(
        'forwarding',
        info.IPv4Forwarding === false && 'IP forwarding is off, so containers reach nothing',
        'set net.ipv4.ip_forward=1 with sysctl, and in /etc/sysctl.d',
      ),
      ...findings,
      ...(obstacleIn(findings) ? [] : await chainFindings(api, info)),
      ...(await gpuFindings(api, new HostFiles('/'))),
      ...snapFindings(info, agentFolder),
      ...(await diskFindings(info)),
    ];
  } catch (error) {
    const remedy =
      'install and start Docker, or set DOCKER_HOST to where it is. If it runs, the machine may be overloaded';
    return [finding('engine', `Docker can't be reached: ${messageOf(error)}`, remedy)];
  }
}

const LEAST_FREE_BYTES = 1024 ** 3;

/**
 * Checks the fullest of the engine's disks. There is no finding for a remote or rootless engine, whose folders the
 * agent can't read.
 */
async function diskFindings(info: StorageInfo): Promise<Finding[]> {
  const disks: { folder: string; freeBytes: number }[] = [];
  for (const folder of await engineFolders(info, new HostFiles('/'))) {
    const disk = await statfs(folder).catch(() => undefined);
    if (disk) disks.push({ folder, freeBytes: disk.bavail * disk.bsize });
  }
  const [fullest] = disks.sort((a, b) => a.freeBytes - b.freeBytes);
  if (!fullest) return [];
  const { folder, freeBytes } = fullest;
  const problem = freeBytes < LEAST_FREE_BYTES && `${folder} has ${formatBytes(freeBytes)} left`;
  return [finding('disk', problem, 'free some; "docker system df" shows what takes it')];
}

/** The folders that a snap has in common with its host. */
const SHARED_WITH_SNAP = /^\/(var\/snap\/docker|home|root|mnt|media)\//;

/** Docker from snap has a root file system of its own, and binds nothing from the host's /var/lib, /opt or /srv. */
export function snapFindings(
  { DockerRootDir }: Pick<EngineInfo, 'DockerRootDir'>,
  agentFolder: string | undefined,
): Finding[] {
  if (!DockerRootDir.startsWith('/var/snap/') || SHARED_WITH_SNAP.test(agentFolder ?? '')) return [];
  const problem = `Docker is from snap, and can't see ${agentFolder ?? "Berth's usual data directory"}, so a task with a config can't start`;
  const remedy =
    "install Docker from its own packages or the distribution's, or put the agent's --data-dir below /var/snap/docker/common";
  return [finding('snap', problem, remedy)];
}
