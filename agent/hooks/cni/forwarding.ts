import type { Finding } from '../../../shared/protocol/doctor.ts';
import type { Network } from '../../config/cni-networks.ts';
import { finding } from '../../util/finding.ts';
import { run } from '../../util/programs.ts';

/**
 * Finds the traffic of a CNI network that the host's firewall would drop. Docker sets the FORWARD policy to DROP, and
 * the `bridge` and `ptp` plugins route through the host. The `firewall` plugin lets a task's traffic out, but lets no
 * new connection in. `listing` is the output of `iptables -S`.
 */
export function forwardingFindings({ name, plugins }: Network, listing: string): Finding[] {
  const routed = plugins.find(({ type }) => type === 'bridge' || type === 'ptp');
  const lines = listing.split('\n');
  if (!routed || !lines.includes('-P FORWARD DROP')) return [];
  const device = routed.type === 'ptp' ? 'veth+' : String(routed.bridge ?? 'cni0');
  const accepts = lines.filter((line) => line.endsWith('-j ACCEPT') && !/^-A (IN|OUT)PUT |ESTABLISHED -j/.test(line));
  const isAccepted = (match: string): boolean => accepts.some((line) => line.includes(match));
  const acceptsAllDnat = accepts.some((line) => line.includes('DNAT') && !/ -[io] /.test(line));
  const about = (problem: string, remedy: string): Finding =>
    finding('cni', `${problem}, since the host's FORWARD policy is DROP`, remedy);
  const findings: Finding[] = [];
  if (!plugins.some(({ type }) => type === 'firewall') && !isAccepted(` -i ${device} `)) {
    const remedy = 'add {"type": "firewall"} to its plugins, and restart its services';
    findings.push(about(`tasks on cni/${name} have no way out`, remedy));
  }
  if (plugins.some(({ type }) => type === 'portmap') && !isAccepted(` -o ${device} `) && !acceptsAllDnat) {
    const remedy = `run "iptables -I DOCKER-USER -o ${device} -m conntrack --ctstate DNAT -j ACCEPT", now and at each boot`;
    findings.push(about(`other machines can't reach ports that are published on cni/${name}`, remedy));
  }
  return findings;
}

export async function examineForwarding(networks: Network[]): Promise<Finding[]> {
  if (networks.length === 0) return [];
  // A host without iptables has no FORWARD policy to worry about.
  const listing = await run('iptables', ['-w', '-S']).catch(() => '');
  return networks.flatMap((network) => forwardingFindings(network, listing));
}
