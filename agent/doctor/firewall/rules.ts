// What ufw and firewalld have in common: a list of rules, of which the first that matches a packet decides.
import { overlaps } from '../../../shared/util/ip.ts';
import { someNames } from '../../../shared/util/text.ts';

/** An IPv4 address of this host, with the interface that has it. */
export interface LocalAddress {
  device: string;
  address: string;
}

/** Traffic that Berth needs a host's firewall to let through. */
export interface Need {
  /** What goes wrong without it. It completes a sentence after "so". */
  consequence: string;
  direction: 'in' | 'out';
  protocol: 'tcp' | 'udp' | 'vrrp';
  port?: number;
  /** The traffic has to pass on one of these. */
  locals: LocalAddress[];
  /** The addresses of the machines at the other end. Empty if they aren't known. */
  remotes: string[];
  /** The ranges in which other nodes are known or likely to be, such as this host's own subnet. */
  nearby: string[];
}

/** The machines at the other end that a rule is limited to. */
export interface Remotes {
  /** An address or a CIDR range. Undefined for what can't be compared with an address, such as an ipset. */
  range: string | undefined;
  isNegated?: boolean;
}

/** A field that is left out matches everything. */
export interface Rule {
  allows: boolean;
  /** The rule as its firewall prints it. Left out for a default policy. */
  text?: string;
  direction?: Need['direction'];
  protocol?: string | undefined;
  /** Ports and ranges of ports, such as `80,7000:7400` or `7000-7400`. */
  ports?: string | undefined;
  /** An interface's name, or a prefix that ends in `+`. */
  device?: string | undefined;
  local?: string | undefined;
  /** All of these must match. */
  remotes?: Remotes[];
}

/** Traffic that a firewall stops, and the rule that stops it. */
export interface Gap<Kind extends Rule> {
  rule: Kind;
  /** Empty if the port is to be opened for everyone. Otherwise the user has limited it, and these are left out. */
  remotes: string[];
}

/** The most addresses that one remedy opens a port for. The next run of the doctor names the next ones. */
const MAX_REMOTES = 5;

function asRange(address: string): string {
  return address.includes('/') ? address : `${address}/32`;
}

function hasPort(ports: string, port: number | undefined): boolean {
  return ports.split(',').some((range) => {
    const [first = 0, last = first] = range.split(/[:-]/).map(Number);
    return port !== undefined && first <= port && port <= last;
  });
}

function hasDevice(pattern: string, device: string): boolean {
  return pattern.endsWith('+') ? device.startsWith(pattern.slice(0, -1)) : pattern === device;
}

function isAbout(rule: Rule, need: Need, local: LocalAddress): boolean {
  return (
    (rule.direction ?? need.direction) === need.direction &&
    (rule.protocol ?? need.protocol) === need.protocol &&
    (rule.ports === undefined || hasPort(rule.ports, need.port)) &&
    (rule.device === undefined || hasDevice(rule.device, local.device)) &&
    (rule.local === undefined || overlaps(asRange(rule.local), asRange(local.address)))
  );
}

/**
 * Where it can't be told, the user is taken to have meant the nodes by a rule that allows, and somebody else by a rule
 * that denies. The exception is a rule that allows everything from a range with no node in it, such as Docker's.
 */
function coversRemote(rule: Rule, need: Need, remote: string | undefined): boolean {
  return (rule.remotes ?? []).every(({ range, isNegated = false }) => {
    if (range === undefined) return rule.allows;
    if (remote !== undefined) return overlaps(asRange(range), asRange(remote)) !== isNegated;
    const isNearby = need.nearby.some((each) => overlaps(asRange(range), asRange(each)));
    return rule.allows && (isNegated || isNearby || rule.ports !== undefined || rule.protocol === 'vrrp');
  });
}

/** Undefined if the traffic passes. `rulesOn` gives the rules for an interface, ending with the default policy. */
export function findGap<Kind extends Rule>(need: Need, rulesOn: (device: string) => Kind[]): Gap<Kind> | undefined {
  const lists = need.locals.map((local) => rulesOn(local.device).filter((rule) => isAbout(rule, need, local)));
  const stopped = (need.remotes.length > 0 ? need.remotes : [undefined]).flatMap((remote) => {
    const deciding = lists.map((rules) => rules.find((rule) => coversRemote(rule, need, remote)));
    const [rule] = deciding;
    return rule && deciding.every((each) => each?.allows === false) ? [{ remote, rule }] : [];
  });
  // A remedy that gets ahead of a rule also gets ahead of the default policy.
  const { rule } = stopped.find((each) => each.rule.text) ?? stopped[0] ?? {};
  if (!rule) return undefined;
  const isLimited =
    stopped.length < need.remotes.length ||
    lists.flat().some((each) => each.allows && each.ports && each.remotes?.length);
  return { rule, remotes: isLimited ? stopped.flatMap(({ remote }) => remote ?? []).slice(0, MAX_REMOTES) : [] };
}

/** `7373/udp`, or `vrrp`. */
export function portOf({ port, protocol }: Need): string {
  return port === undefined ? protocol : `${port}/${protocol}`;
}

/** Names the traffic that is stopped, as in `incoming 7373/udp from 10.0.0.13`. */
export function trafficOf(need: Need, { remotes }: Gap<Rule>): string {
  const [way, preposition] = need.direction === 'in' ? ['incoming', 'from'] : ['outgoing', 'to'];
  return `${way} ${portOf(need)}${remotes.length > 0 ? ` ${preposition} ${someNames(remotes)}` : ''}`;
}
