import { BRIDGE, CANARY_PORTS, DNS_PORT, PROBE_PORT, TUNNEL } from '../layout.ts';
import { run } from './programs.ts';

// Docker's FORWARD policy is DROP, and an accept in Berth's own table doesn't undo that. These rules only let packets
// pass that the table has judged already.

const MARK = /--comment "?(berth:[\w.:-]+)/;
const USER_CHAIN = 'DOCKER-USER';

interface Rule {
  chain: string;
  /** `late`: after the rules that the host's owner has put there, which thus still hold for published ports. */
  place: 'first' | 'late' | 'last';
  name: string;
  match: string;
  target?: string;
}

/** `chain` is where forwarded packets are seen before Docker's own rules. */
function rulesFor(chain: string, gateway: string): Rule[] {
  return [
    { chain, place: 'first', name: 'from-tunnel', match: `-i ${TUNNEL}` },
    { chain, place: 'first', name: 'between-nodes', match: `-i ${BRIDGE} -o ${TUNNEL}` },
    { chain, place: 'first', name: 'within-node', match: `-i ${BRIDGE} -o ${BRIDGE}` },
    { chain, place: 'late', name: 'to-bridge', match: `-o ${BRIDGE}` },
    { chain, place: 'late', name: 'to-tunnel', match: `-o ${TUNNEL}` },
    { chain, place: 'late', name: 'replies', match: `-i ${BRIDGE} -m conntrack --ctstate RELATED,ESTABLISHED` },
    // Last, so that Docker still keeps tasks from its other bridges. Docker's own rule for this is lost in a flush.
    { chain: 'FORWARD', place: 'last', name: 'way-out', match: `-i ${BRIDGE}` },
    ...['udp', 'tcp'].map((protocol): Rule => {
      const match = `-i ${BRIDGE} -p ${protocol} --dport ${DNS_PORT}`;
      return { chain: 'INPUT', place: 'first', name: `names-${protocol}`, match };
    }),
    { chain: 'INPUT', place: 'first', name: 'probe', match: `-i ${TUNNEL} -p udp --dport ${PROBE_PORT}` },
    {
      chain: 'OUTPUT',
      place: 'first',
      name: `canary:${gateway}`,
      match: `-d ${gateway} -p udp --sport ${DNS_PORT} --dport ${CANARY_PORTS.iptables}`,
      target: 'DROP',
    },
  ];
}

/** What takes the listing of `iptables -S` to Berth's rules, or with no gateway to none of them. */
export function iptablesCommands(listing: string, gateway: string | undefined): string[] {
  const lines = listing.split('\n').filter((line) => line.startsWith('-A '));
  const ours = lines.filter((line) => MARK.test(line));
  // A flush takes the jump to Docker's chain too, and that is Docker's to put back.
  const chain = lines.includes(`-A FORWARD -j ${USER_CHAIN}`) ? USER_CHAIN : 'FORWARD';
  const wanted = gateway ? rulesFor(chain, gateway) : [];
  const present = new Set(ours.map((line) => `${line.split(' ')[1]} ${MARK.exec(line)?.[1]}`));
  if (ours.length === wanted.length && wanted.every((rule) => present.has(`${rule.chain} berth:${rule.name}`)))
    return [];
  const theirs = lines.filter((line) => line.startsWith(`-A ${USER_CHAIN} `) && !MARK.test(line));
  const end = theirs.indexOf(`-A ${USER_CHAIN} -j RETURN`);
  const lateAt = chain === USER_CHAIN ? (end < 0 ? theirs.length : end) + 1 : 1;
  const add = (place: Rule['place'], where: (chain: string) => string): string[] =>
    wanted
      .filter((rule) => rule.place === place)
      .map(
        (rule) =>
          `${where(rule.chain)} ${rule.match} -m comment --comment berth:${rule.name} -j ${rule.target ?? 'ACCEPT'}`,
      );
  return [
    ...ours.map((line) => line.replace('-A', '-D')),
    ...add('late', (name) => `-I ${name} ${lateAt}`),
    ...add('first', (name) => `-I ${name} 1`),
    ...add('last', (name) => `-A ${name}`),
  ];
}

export async function ensureIptables(gateway: string | undefined): Promise<void> {
  const commands = iptablesCommands(await run('iptables', ['-w', '-S']), gateway);
  if (commands.length > 0) await run('iptables-restore', ['-w', '--noflush'], ['*filter', ...commands, 'COMMIT']);
}
