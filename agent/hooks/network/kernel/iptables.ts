import { LEASE_PORT } from '../../../../shared/model/lease.ts';
import { run, unlessRefused } from '../../../util/programs.ts';
import { BRIDGE, CANARY_PORTS, DNS_PORT, HELPER_DNS_PORT, PROBE_PORT, TUNNEL, WIREGUARD } from '../layout.ts';

// Berth's iptables rules. Docker sets the FORWARD policy to DROP, and an accept in Berth's nftables table doesn't
// override that. These rules only let through packets that the table has already judged.

const MARK = /--comment "?(berth:[\w.:-]+)/;
const VRRP_PROTOCOL = 112;
const USER_CHAIN = 'DOCKER-USER';
const USER_JUMP = `-A FORWARD -j ${USER_CHAIN}`;

interface Rule {
  chain: string;
  /**
   * - `late`: after the rules that the host's owner has added, so that those still apply to published ports.
   * - `returned`: just after the jump to DOCKER-USER, because ufw-docker allows a packet by returning from that chain.
   */
  place: 'first' | 'late' | 'returned' | 'last';
  name: string;
  match: string;
  target?: string;
}

/** `chain` is the one that sees forwarded packets before Docker's own rules do. */
function rulesFor(chain: string, gateway: string, hasVrrp: boolean): Rule[] {
  const input = [
    ...['udp', 'tcp'].flatMap((protocol) => [
      { name: `names-${protocol}`, match: `-i ${BRIDGE} -p ${protocol} --dport ${DNS_PORT}` },
      { name: `helper-names-${protocol}`, match: `-i ${BRIDGE} -p ${protocol} --dport ${HELPER_DNS_PORT}` },
    ]),
    { name: 'probe', match: `-i ${TUNNEL} -p udp --dport ${PROBE_PORT}` },
    { name: 'leases', match: `-i ${TUNNEL} -p udp --dport ${LEASE_PORT}` },
    { name: 'decrypted', match: `-i ${WIREGUARD}` },
    ...(hasVrrp ? [{ name: 'vrrp', match: `-p ${VRRP_PROTOCOL}` }] : []),
  ];
  const published = [
    { name: 'to-bridge', match: `-o ${BRIDGE}` },
    { name: 'to-tunnel', match: `-o ${TUNNEL}` },
    { name: 'replies', match: `-i ${BRIDGE} -m conntrack --ctstate RELATED,ESTABLISHED` },
  ];
  return [
    { chain, place: 'first', name: 'from-tunnel', match: `-i ${TUNNEL}` },
    { chain, place: 'first', name: 'between-nodes', match: `-i ${BRIDGE} -o ${TUNNEL}` },
    { chain, place: 'first', name: 'within-node', match: `-i ${BRIDGE} -o ${BRIDGE}` },
    // To a port that Docker publishes on this host. Up to version 28, Docker drops packets from one bridge to another.
    { chain, place: 'first', name: 'to-docker-port', match: `-i ${BRIDGE} -m conntrack --ctstate DNAT` },
    ...published.map((rule): Rule => ({ ...rule, chain, place: 'late' })),
    ...(chain === USER_CHAIN ? published : []).map((rule): Rule => ({ ...rule, chain: 'FORWARD', place: 'returned' })),
    // Last, so that Docker still keeps tasks off its other bridges. Docker has such a rule too, but a flush removes it.
    { chain: 'FORWARD', place: 'last', name: 'way-out', match: `-i ${BRIDGE}` },
    ...input.map((rule): Rule => ({ ...rule, chain: 'INPUT', place: 'first' })),
    {
      chain: 'OUTPUT',
      place: 'first',
      name: `canary:${gateway}`,
      match: `-d ${gateway} -p udp --sport ${DNS_PORT} --dport ${CANARY_PORTS.iptables}`,
      target: 'DROP',
    },
  ];
}

function appended(listing: string): string[] {
  return listing.split('\n').filter((line) => line.startsWith('-A '));
}

function commandFor({ match, name, target = 'ACCEPT' }: Omit<Rule, 'chain' | 'place'>, where: string): string {
  return `${where} ${match} -m comment --comment berth:${name} -j ${target}`;
}

function removalOf(line: string): string {
  return line.replace('-A', '-D');
}

/**
 * Given the output of `iptables -S`, returns the commands that install Berth's rules, or remove them if there is no
 * gateway.
 */
export function iptablesCommands(listing: string, gateway: string | undefined, hasVrrp = false): string[] {
  const lines = appended(listing);
  const ours = lines.filter((line) => MARK.test(line));
  // A flush also removes the jump to DOCKER-USER. Only Docker restores that, so FORWARD is used until then.
  const chain = lines.includes(USER_JUMP) ? USER_CHAIN : 'FORWARD';
  const wanted = gateway ? rulesFor(chain, gateway, hasVrrp) : [];
  const present = new Set(ours.map((line) => `${line.split(' ')[1]} ${MARK.exec(line)?.[1]}`));
  // When Docker starts, it inserts its own rules between the jump and Berth's `returned` rules.
  const followsJump = !gateway || chain !== USER_CHAIN || MARK.test(lines[lines.indexOf(USER_JUMP) + 1] ?? '');
  const hasAll = wanted.every((rule) => present.has(`${rule.chain} berth:${rule.name}`));
  if (ours.length === wanted.length && hasAll && followsJump) return [];
  const theirs = (name: string): string[] => lines.filter((line) => line.startsWith(`-A ${name} `) && !MARK.test(line));
  const end = theirs(USER_CHAIN).indexOf(`-A ${USER_CHAIN} -j RETURN`);
  const lateAt = chain === USER_CHAIN ? (end < 0 ? theirs(USER_CHAIN).length : end) + 1 : 1;
  const add = (place: Rule['place'], where: (chain: string) => string): string[] =>
    wanted.filter((rule) => rule.place === place).map((rule) => commandFor(rule, where(rule.chain)));
  return [
    ...ours.map(removalOf),
    ...add('late', (name) => `-I ${name} ${lateAt}`),
    ...add('returned', (name) => `-I ${name} ${theirs(name).indexOf(USER_JUMP) + 2}`),
    ...add('first', (name) => `-I ${name} 1`),
    ...add('last', (name) => `-A ${name}`),
  ];
}

/**
 * Like `iptablesCommands`, for the `raw` table. If an older Docker created the network, Docker 28.2 and later drop
 * there everything that comes through the tunnel for a container. Docker appends those rules, so Berth's stays ahead of
 * them.
 */
function rawCommands(listing: string, isWanted: boolean): string[] {
  const ours = appended(listing).filter((line) => MARK.test(line));
  if (!isWanted) return ours.map(removalOf);
  return ours.length > 0 ? [] : [commandFor({ name: 'from-tunnel', match: `-i ${TUNNEL}` }, '-I PREROUTING 1')];
}

async function restore(table: string, commands: string[]): Promise<void> {
  if (commands.length > 0) await run('iptables-restore', ['-w', '--noflush'], [`*${table}`, ...commands, 'COMMIT']);
}

export async function ensureIptables(gateway: string | undefined, hasVrrp = false): Promise<void> {
  await restore('filter', iptablesCommands(await run('iptables', ['-w', '-S']), gateway, hasVrrp));
  // A kernel without the `raw` table has none of Docker's rules there either, so a failure is ignored.
  const raw = await run('iptables', ['-w', '-t', 'raw', '-S']).catch(unlessRefused);
  if (raw !== undefined) await restore('raw', rawCommands(raw, gateway !== undefined));
}
