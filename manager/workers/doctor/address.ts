// The part of `berth doctor` that finds out whether the manager's machine still has the address that it advertises.
import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { connect, isIP } from 'node:net';
import { hostname, networkInterfaces } from 'node:os';
import type { Diagnosis } from '../../../shared/protocol/doctor.ts';
import { type Address, formatAddress, parseAddress } from '../../../shared/util/address.ts';
import { canonicalAddress, overlaps } from '../../../shared/util/ip.ts';
import type { Node } from '../../core/state/records.ts';

const ANSWER_TIMEOUT_MS = 2000;

/** What this manager tells agents and clients to dial. It is fixed when the manager starts. */
export interface Advertised {
  addresses: string[];
  /** Whether they come from `--advertise`. Otherwise the manager took them from its interfaces. */
  isFromFlag: boolean;
  /** The addresses at which others could reach the machine when the manager started. */
  hostsAtStart: string[];
  /** The same, as they are now. */
  currentHosts(): string[];
}

/** The manager's machine, as far as this check looks at it. */
export interface Machine {
  hostname: string;
  /** Each interface's address, with its prefix length. */
  cidrs: string[];
  /** The IP addresses of a name. Empty if it has none. */
  resolve(name: string): Promise<string[]>;
  /** Whether a TCP connection is accepted there. */
  answers(address: Address): Promise<boolean>;
}

export interface AddressCheck {
  findings: Diagnosis['findings'];
  /** What to do about a node whose agent is not connected. */
  reconnectRemedy: string;
}

/**
 * Where an advertised address leads. `lost` was this machine's, and `vacant` is in one of its subnets; nothing answers at
 * either. `elsewhere` is not this machine's, but may well lead here, through a NAT or a proxy.
 */
type Verdict = 'own' | 'lost' | 'vacant' | 'elsewhere';

interface Checked extends Address {
  verdict: Verdict;
  /** The host itself, or what it resolves to. */
  ips: string[];
}

type Nodes = { node: Pick<Node, 'name' | 'hostname' | 'role'>; isConnected: boolean }[];

function thisMachine(): Machine {
  return {
    hostname: hostname(),
    cidrs: Object.values(networkInterfaces()).flatMap((addresses = []) => addresses.flatMap(({ cidr }) => cidr ?? [])),
    async resolve(name) {
      const late = once(AbortSignal.timeout(ANSWER_TIMEOUT_MS), 'abort').then(() => []);
      const found = await Promise.race([lookup(name, { all: true }).catch(() => []), late]);
      return found.map(({ address }) => address);
    },
    async answers({ host, port }) {
      const socket = connect({ host, port }).on('error', () => undefined);
      try {
        await once(socket, 'connect', { signal: AbortSignal.timeout(ANSWER_TIMEOUT_MS) });
        return true;
      } catch {
        return false;
      } finally {
        socket.destroy();
      }
    },
  };
}

function isInSubnet(ip: string, cidr: string): boolean {
  return overlaps(`${ip}/${isIP(ip) === 6 ? 128 : 32}`, cidr);
}

function hostOf(cidr: string): string {
  return cidr.replace(/\/\d+$/, '');
}

async function check(address: Address, { hostsAtStart }: Advertised, machine: Machine): Promise<Checked> {
  const ips = (isIP(address.host) ? [address.host] : await machine.resolve(address.host)).map(canonicalAddress);
  const checked = (verdict: Verdict): Checked => ({ ...address, ips, verdict });
  if (ips.some((ip) => ip.startsWith('127.') || machine.cidrs.map(hostOf).includes(ip))) return checked('own');
  const wasOwn = ips.some((ip) => hostsAtStart.includes(ip));
  // A NAT's address is outside this machine's subnets. It isn't dialled, because many routers don't answer from inside.
  const isNextDoor = ips.some((ip) => machine.cidrs.some((cidr) => isInSubnet(ip, cidr)));
  // A load balancer next door answers, as does a floating address that has gone to another manager.
  if ((!wasOwn && !isNextDoor) || (await machine.answers(address))) return checked('elsewhere');
  return checked(wasOwn ? 'lost' : 'vacant');
}

/** The address that has most likely taken a dead one's place: a new one, and of those, one in the same subnet. */
function successorOf({ ips }: Checked, advertised: Advertised, { cidrs }: Machine): string | undefined {
  const score = (host: string): number =>
    2 * Number(!advertised.hostsAtStart.includes(host)) +
    Number(cidrs.some((cidr) => hostOf(cidr) === host && ips.some((ip) => isInSubnet(ip, cidr))));
  const hosts = advertised.currentHosts().filter((host) => host !== '127.0.0.1');
  return hosts.sort((a, b) => score(b) - score(a))[0];
}

function giveAgent(address: string): string {
  return `restart it with --manager ${address}; "sudo berth doctor" on its machine prints the command`;
}

/** The problem with a dead address, its remedy, and the remedy for the agents that dial it. */
function explain(
  dead: Checked,
  successor: string | undefined,
  { isFromFlag, role }: { isFromFlag: boolean; role: 'up' | 'manager' },
): { problem: string; remedy: string; reconnectRemedy: string } {
  const { host, port, ips, verdict } = dead;
  const isName = !isIP(host);
  const what = `the manager advertises ${formatAddress(dead)}, but ${isName ? `that name leads to ${ips.join(', ')}, and ` : ''}`;
  const cause = `no interface of its machine has that address${verdict === 'lost' ? ' any more' : ', and nothing answers there'}`;
  const problem = `${what}${cause}; the machine ${successor ? `is at ${successor}` : 'has no address'}`;
  const byItself = "fix the manager's address first; a running agent then reconnects by itself";
  if (!successor) return { problem, remedy: "bring the machine's network back up", reconnectRemedy: byItself };
  if (isName) return { problem, remedy: `point ${host} at ${successor}`, reconnectRemedy: byItself };
  const address = formatAddress({ host: successor, port });
  const restart = isFromFlag
    ? `restart the manager with --advertise ${address} (under systemd: "sudo berth install ${role}" with that and its other flags)`
    : `restart the manager (under systemd: "sudo berth install ${role}")`;
  return {
    problem,
    remedy: `give the machine ${host} back. Or ${restart}, give each agent on another machine --manager ${address}, and replace the tokens and logins, which have the old address`,
    reconnectRemedy: `its agent dials ${formatAddress(dead)}, which the manager has lost. Unless the manager gets that back, ${giveAgent(address)}`,
  };
}

/** For a manager whose address seems sound. An agent may still have the one from before the manager's last start. */
function usualRemedy(first: Checked | undefined, advertised: Advertised): string {
  if (!first) return 'start it';
  const address = formatAddress(first);
  const here = advertised.currentHosts().join(' or ');
  const forwarding =
    first.verdict === 'own'
      ? ''
      : `. That is not an address of the manager's machine, so a NAT, a proxy or DNS must lead from it to ${here}`;
  return `start it, and see that it can reach ${address}${forwarding}. If the manager had another address before, ${giveAgent(address)}. If the node comes and goes, it may be overloaded: raise the manager's --node-timeout`;
}

export async function checkAddress(
  advertised: Advertised,
  nodes: Nodes,
  machine: Machine = thisMachine(),
): Promise<AddressCheck> {
  const all = await Promise.all(advertised.addresses.map((each) => check(parseAddress(each), advertised, machine)));
  const own = nodes.find(({ node, isConnected }) => isConnected && node.hostname === machine.hostname);
  const others = nodes.filter((each) => each !== own);
  const isReached = others.some(({ isConnected }) => isConnected);
  const isCutOff = others.length > 0 && !isReached;
  // The first address is also the one that the machine's own node has under `berth up`. A later one may be a VPN's,
  // which comes and goes, so it counts only if no agent gets through.
  const dead = all.find(({ verdict }, index) => {
    if (verdict !== 'lost' && verdict !== 'vacant') return false;
    return isCutOff || (index === 0 && (verdict === 'lost' || !isReached));
  });
  if (!dead) return { findings: [], reconnectRemedy: usualRemedy(all[0], advertised) };
  const setUp = { isFromFlag: advertised.isFromFlag, role: own?.node.role === 'manager' ? 'up' : 'manager' } as const;
  const { reconnectRemedy, ...found } = explain(dead, successorOf(dead, advertised, machine), setUp);
  return { findings: [{ node: own?.node.name ?? null, name: "manager's address", ...found }], reconnectRemedy };
}
