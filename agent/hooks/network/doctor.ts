// The checks of `berth doctor` that send packets to the parts of this node's network.
import { Resolver } from 'node:dns/promises';
import { once } from 'node:events';
import { connect } from 'node:net';
import { networkInterfaces } from 'node:os';
import type { Finding } from '../../../shared/protocol/doctor.ts';
import { hasCode } from '../../../shared/util/fs.ts';
import { finding } from '../../util/finding.ts';
import { askByArp, heldAddresses, instancesOf } from './floating/addresses.ts';
import { relaySourceOf } from './helper/relay.ts';
import { gatewayOf, HELPER_DNS_PORT } from './layout.ts';
import { knockOnTcp } from './peer-probes.ts';
import { surveyUnderlay } from './underlay.ts';
import type { View } from './view.ts';

const TIMEOUT_MS = 3000;
const HELPER_REMEDY = "the agent starts the helper again within seconds; if this lasts, see the agent's log";

/** The server refuses a query that is not from a task, and a refusal is an answer. */
async function namesFinding(gateway: string): Promise<Finding> {
  const resolver = new Resolver({ timeout: TIMEOUT_MS, tries: 1 });
  resolver.setServers([`${gateway}:${HELPER_DNS_PORT}`]);
  const isAnswered = await resolver.resolve4('doctor.invalid').catch((error: unknown) => hasCode(error, 'EREFUSED'));
  const problem = "the network helper doesn't answer, so cluster names won't resolve while the agent is stopped";
  return finding('names', !isAnswered && problem, HELPER_REMEDY);
}

/** Connects to one published port, and sends nothing. */
async function ipv6Findings(ports: string[]): Promise<Finding[]> {
  const port = Number.parseInt(ports.find((each) => each.endsWith('/tcp')) ?? '', 10);
  if (!port || !networkInterfaces().lo?.some(({ address }) => address === '::1')) return [];
  const socket = connect({ host: '::1', port, signal: AbortSignal.timeout(TIMEOUT_MS) }).on('error', () => undefined);
  // A reset comes from the helper, when the service has no task.
  const isAnswered = await once(socket, 'connect').catch((error: unknown) => hasCode(error, 'ECONNRESET'));
  socket.destroy();
  return [finding('IPv6', !isAnswered && `the published port ${port} doesn't answer at [::1]`, HELPER_REMEDY)];
}

async function floatingFindings(view: View): Promise<Finding[]> {
  const checks = instancesOf(view, await surveyUnderlay()).map(async ({ address, lan }) => {
    const isAnswered = heldAddresses().includes(address) || (await askByArp(address, lan));
    const remedy =
      'see "berth address ls". A cloud or a hypervisor may let a machine use only the address that it was given';
    return finding(
      `floating address ${address}`,
      !isAnswered && `nothing on ${lan.device} answers for ${address}`,
      remedy,
    );
  });
  return Promise.all(checks);
}

export async function examineNetwork(
  view: View,
  ports: string[],
  tasks: string[],
): Promise<{ findings: Finding[]; returns: boolean[] }> {
  if (!view.settings) return { findings: [], returns: [] };
  // A packet from a relayed client's address takes the same way as one from outside the cluster.
  const client = relaySourceOf('2001:db8::');
  const [returns, ...findings] = await Promise.all([
    Promise.all(tasks.map((task) => knockOnTcp(client, task))),
    namesFinding(gatewayOf(view.settings.subnet)),
    ipv6Findings(ports),
    floatingFindings(view),
  ]);
  return { findings: findings.flat(), returns };
}
