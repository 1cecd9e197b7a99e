import type { Finding } from '../../shared/protocol/doctor.ts';
import { examineForwarding } from '../hooks/cni/forwarding.ts';
import type { HostContext } from '../hooks/context.ts';
import { encryptionFinding, hostFindings } from '../hooks/network/checks.ts';
import { finding } from '../util/finding.ts';
import { run } from '../util/programs.ts';
import { dockerFindings } from './engine.ts';
import { firewallFindings } from './firewall/index.ts';

/** Berth didn't exist before this time, so a clock that is earlier is wrong. */
const EARLIEST_MS = Date.UTC(2026, 0);
const MAX_CNI_FINDINGS = 20;

async function cniFindings(state: HostContext['state'] | undefined): Promise<Finding[]> {
  if (!state) return [];
  const { networksInUse } = await import('../hooks/cni/index.ts');
  return (await examineForwarding(await networksInUse(state))).slice(0, MAX_CNI_FINDINGS);
}

async function clockFinding(): Promise<Finding> {
  // Only a host with systemd can tell.
  const synchronized = await run('timedatectl', ['show', '--property=NTPSynchronized', '--value']).catch(() => '');
  const problem =
    (Date.now() < EARLIEST_MS && `the clock says ${new Date().toISOString()}`) ||
    (synchronized.trim() === 'no' && 'the clock is not synchronized');
  return finding('clock', problem, 'run chrony or systemd-timesyncd; schedules and registries go by the clock');
}

/**
 * Runs all of the doctor's checks of this host, and changes nothing. `state` is the agent's saved state, if there is an
 * agent.
 */
export async function examineHost(
  signal: AbortSignal,
  dataDir: string,
  state?: HostContext['state'],
): Promise<Finding[]> {
  // For an agent, the manager judges whether the host can encrypt, since it knows whether the cluster does.
  const encryption = state || process.platform !== 'linux' ? [] : encryptionFinding();
  return (
    await Promise.all([
      dockerFindings(signal, state?.pathOf('')),
      hostFindings(),
      firewallFindings(dataDir, true),
      encryption,
      clockFinding(),
      cniFindings(state),
    ])
  ).flat();
}
