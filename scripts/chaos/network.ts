// The fault suite's checks of the cluster network: encryption, paths, names and the floating address.
import { DEFAULT_TUNNEL_PORT } from '../../manager/core/network/addresses.ts';
import type { NodeView } from '../../shared/api/schemas.ts';
import type { Diagnosis } from '../../shared/protocol/doctor.ts';
import { HUB } from '../lab/lab.ts';
import { insist } from './report.ts';
import type { Site } from './site.ts';

export const FLOATING_ADDRESS = '10.77.0.50';
const NETWORK_FINDINGS = /^(paths|task paths|encryption|names|IPv6|client addresses|floating address .*)$/;

/** Counts the tunnel's packets on the lab's switch. WireGuard's start with 1 to 4. */
export async function watchWire({ lab }: Site): Promise<void> {
  const input = `table bridge chaos {
    counter plain {}
    counter encrypted {}
    chain wire {
      type filter hook forward priority 0;
      udp dport ${DEFAULT_TUNNEL_PORT} @th,64,8 1-4 counter name encrypted accept
      udp dport ${DEFAULT_TUNNEL_PORT} counter name plain
    }
  }\n`;
  await lab.output(HUB, ['nft', '-f', '-'], { input });
}

async function wrongWire({ lab }: Site): Promise<string[]> {
  const packets = async (name: string): Promise<number> =>
    Number(/packets (\d+)/.exec(await lab.output(HUB, ['nft', `list counter bridge chaos ${name}`]))?.[1]);
  const [plain, encrypted] = [await packets('plain'), await packets('encrypted')];
  return plain === 0 && encrypted > 0
    ? []
    : [`the wire has had ${plain} plain packets, and ${encrypted} encrypted ones`];
}

async function wrongHolders({ lab, hosts }: Site): Promise<string[]> {
  const listings = await Promise.all(hosts.map((host) => lab.output(host, ['ip', '-4', 'address'])));
  const holders = hosts.filter((_host, index) => listings[index]?.includes(` ${FLOATING_ADDRESS}/`));
  return holders.length === 1 ? [] : [`the floating address is on ${holders.join(' and ') || 'no host'}`];
}

export async function addFloatingAddress(site: Site): Promise<void> {
  await insist(() => site.admin.call('POST', '/v1/addresses', { address: FLOATING_ADDRESS }));
  await insist(async () => {
    const nodes = await site.admin.call<NodeView[]>('GET', '/v1/nodes');
    if (!nodes.every(({ fingerprint }) => fingerprint.clusterNetwork?.floating))
      throw new Error('a node has no keepalived');
  });
}

export async function wrongNetwork(site: Site): Promise<string[]> {
  const nodes = await site.admin.call<NodeView[]>('GET', '/v1/nodes');
  const { findings } = await site.admin.call<Diagnosis>('POST', '/v1/doctor');
  return [
    ...(await wrongWire(site)),
    ...(await wrongHolders(site)),
    ...nodes.flatMap(({ name, network }) => (network?.problem ? `${name}: ${network.problem}` : [])),
    ...findings.flatMap(({ node, name, problem }) =>
      problem && NETWORK_FINDINGS.test(name) ? `${node}: ${problem}` : [],
    ),
  ];
}
