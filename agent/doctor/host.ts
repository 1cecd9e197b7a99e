import type { Finding } from '../../shared/protocol/doctor.ts';
import { isOlder } from '../../shared/util/api-version.ts';
import { systemClock } from '../../shared/util/clock.ts';
import { messageOf } from '../../shared/util/errors.ts';
import type { EngineInfo } from '../docker/client.ts';
import { DockerClient } from '../docker/client.ts';
import { examineForwarding } from '../hooks/cni/forwarding.ts';
import type { HostContext } from '../hooks/context.ts';
import { engineFindings, hostFindings, obstacleIn } from '../hooks/network/checks.ts';
import { run } from '../hooks/network/kernel/programs.ts';
import { finding } from '../util/finding.ts';
import { diskFindings } from './disks.ts';
import { snapFindings } from './snap.ts';

const OLDEST_API = '1.41';
/** Berth didn't exist before, so a clock that says so is wrong. */
const EARLIEST_MS = Date.UTC(2026, 0);
const MAX_CNI_FINDINGS = 20;

/** Only a start of Docker puts its rules back. They can be seen only by root, on the engine's own host. */
async function chainFindings(api: DockerClient, { FirewallBackend }: EngineInfo): Promise<Finding[]> {
  const bridge = await api.inspectNetwork('bridge');
  // An engine that is told to leave iptables alone turns this off too.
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

async function cniFindings(state: HostContext['state'] | undefined): Promise<Finding[]> {
  if (!state) return [];
  const { networksInUse } = await import('../hooks/cni/index.ts');
  return (await examineForwarding(await networksInUse(state))).slice(0, MAX_CNI_FINDINGS);
}

async function dockerFindings(signal: AbortSignal, agentFolder: string | undefined): Promise<Finding[]> {
  try {
    const api = new DockerClient({}, systemClock, signal);
    const { Version, ApiVersion } = await api.negotiateVersion();
    const isOld = isOlder(ApiVersion, OLDEST_API);
    // With no version, and so in the engine's newest API: below 1.49, `/info` leaves the firewall's backend out.
    const { findings, info } = await engineFindings(new DockerClient({}, systemClock, signal));
    return [
      finding('engine', isOld && `Docker is ${Version}`, 'upgrade it to 20.10 or later'),
      finding(
        'memory limits',
        info.MemoryLimit === false && "the kernel can't limit a container's memory",
        'add "cgroup_enable=memory cgroup_memory=1" to its command line, and reboot',
      ),
      finding(
        'forwarding',
        info.IPv4Forwarding === false && 'IP forwarding is off, so containers reach nothing',
        'set net.ipv4.ip_forward=1 with sysctl, and in /etc/sysctl.d',
      ),
      ...findings,
      ...(obstacleIn(findings) ? [] : await chainFindings(api, info)),
      ...snapFindings(info, agentFolder),
      ...(await diskFindings(info)),
    ];
  } catch (error) {
    const remedy = 'install and start Docker, or set DOCKER_HOST to where it is';
    return [finding('engine', `Docker can't be reached: ${messageOf(error)}`, remedy)];
  }
}

async function clockFinding(): Promise<Finding> {
  // Only a host with systemd can tell.
  const synchronized = await run('timedatectl', ['show', '--property=NTPSynchronized', '--value']).catch(() => '');
  const problem =
    (Date.now() < EARLIEST_MS && `the clock says ${new Date().toISOString()}`) ||
    (synchronized.trim() === 'no' && 'the clock is not synchronized');
  return finding('clock', problem, 'run chrony or systemd-timesyncd; schedules and registries go by the clock');
}

/** Changes nothing. `state` is the agent's, where there is one. */
export async function examineHost(signal: AbortSignal, state?: HostContext['state']): Promise<Finding[]> {
  return (
    await Promise.all([dockerFindings(signal, state?.pathOf('')), hostFindings(), clockFinding(), cniFindings(state)])
  ).flat();
}
