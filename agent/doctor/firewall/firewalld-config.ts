// Reads firewalld's zones, policies and services as rules.
import { isIPv4 } from 'node:net';
import type { Remotes, Rule } from './rules.ts';

/** A zone or a policy, as `firewall-cmd --list-all-zones` and `--list-all-policies` print it. */
export interface Section {
  name: string;
  /** The words of each field, such as `ports`. */
  fields: Map<string, string[]>;
  richRules: string[];
}

/** The running configuration, or the permanent one. */
export interface FirewalldConfig {
  zones: Section[];
  policies: Section[];
}

export interface FirewalldRule extends Rule {
  /** The zone or policy that has the rule. */
  owner: { kind: 'zone' | 'policy'; name: string };
  /** A rich rule's priority. */
  priority?: number;
}

/** Returns the XML that defines a service, or '' if there is none. */
export type ServiceFile = (name: string) => string;

type Traffic = Pick<Rule, 'protocol' | 'ports'>;

const VRRP_NUMBER = '112';

export function sectionsIn(listing: string): Section[] {
  const sections: Section[] = [];
  for (const line of listing.split('\n')) {
    const [, name] = /^(\S+)/.exec(line) ?? [];
    const [, field, words = ''] = /^ +([\w -]+):(.*)/.exec(line) ?? [];
    if (name) sections.push({ name, fields: new Map(), richRules: [] });
    else if (/^\s+rule /.test(line)) sections.at(-1)?.richRules.push(line.trim());
    else if (field) sections.at(-1)?.fields.set(field, words.split(' ').filter(Boolean));
  }
  return sections;
}

export function wordsOf(section: Section, field: string): string[] {
  return section.fields.get(field) ?? [];
}

export function zoneOf({ zones }: FirewalldConfig, device: string): string | undefined {
  const matches = (name: string): boolean =>
    name.endsWith('+') ? device.startsWith(name.slice(0, -1)) : name === device;
  return zones.find((zone) => wordsOf(zone, 'interfaces').some(matches))?.name;
}

function protocolNamed(name: string | undefined): Traffic {
  return { protocol: name === VRRP_NUMBER ? 'vrrp' : name };
}

function serviceTraffic(name: string, fileOf: ServiceFile, seen = new Set<string>()): Traffic[] {
  if (seen.has(name)) return [];
  seen.add(name);
  const xml = fileOf(name).replace(/<!--.*?-->/gs, '');
  return [...xml.matchAll(/<(port|protocol|include)\s([^>]*)>/g)].flatMap(([, tag, attributes = '']) => {
    const attribute = (key: string): string | undefined => new RegExp(`\\b${key}=["']([^"']+)`).exec(attributes)?.[1];
    if (tag === 'include') return serviceTraffic(attribute('service') ?? '', fileOf, seen);
    if (tag === 'protocol') return protocolNamed(attribute('value'));
    return { ...protocolNamed(attribute('protocol')), ports: attribute('port') };
  });
}

/** A source is an address, a range, a MAC address or an ipset. Undefined for IPv6. */
function remotesFor(source: string): Remotes | undefined {
  if (isIPv4(source.replace(/\/\d+$/, ''))) return { range: source };
  const isOpaque = /^(ipset:|([0-9a-f]{2}:){5}[0-9a-f]{2}$|[\d.]+\/[\d.]+$)/i.test(source);
  return isOpaque ? { range: undefined } : undefined;
}

function richRules(text: string, fileOf: ServiceFile): (Rule & { priority: number })[] {
  // A log prefix is free text, and may have any of the words below in it.
  const rule = text.replace(/ prefix="[^"]*"/, '');
  const [, action] = / (accept|reject|drop)\b(?!")/.exec(rule) ?? [];
  if (!action || / (family="ipv6"|icmp-type |source-port )/.test(rule)) return [];
  const [, not, kind, source] = / source (NOT )?(address|mac|ipset)="([^"]+)"/i.exec(rule) ?? [];
  const [, notLocal, local] = / destination (NOT )?address="([^"]+)"/i.exec(rule) ?? [];
  const [, ports, portProtocol] = / port port="([^"]+)" protocol="([^"]+)"/.exec(rule) ?? [];
  const [, protocol = portProtocol] = / protocol value="([^"]+)"/.exec(rule) ?? [];
  const [, service] = / service name="([^"]+)"/.exec(rule) ?? [];
  const allows = action === 'accept';
  // A destination that can't be compared is taken in the user's favour, as such a source is.
  if (!allows && (notLocal || / destination (NOT )?ipset=/i.test(rule))) return [];
  const range = kind === 'address' && source ? remotesFor(source)?.range : undefined;
  const common = {
    text,
    allows,
    priority: Number(/ priority="(-?\d+)"/.exec(rule)?.[1] ?? 0),
    local: notLocal ? undefined : local,
    remotes: source ? [{ range, isNegated: not !== undefined }] : [],
  };
  const traffic = service ? serviceTraffic(service, fileOf) : [{ ...protocolNamed(protocol), ports }];
  return traffic.map((each) => ({ ...common, ...each }));
}

/** A section's rules in firewalld's order: by priority, and at priority 0 those that deny before those that allow. */
function ownRules(section: Section, kind: 'zone' | 'policy', fileOf: ServiceFile): FirewalldRule[] {
  const opened: Traffic[] = [
    ...wordsOf(section, 'ports').map((word) => ({ ports: word.split('/')[0], protocol: word.split('/')[1] })),
    ...wordsOf(section, 'protocols').map(protocolNamed),
    ...wordsOf(section, 'services').flatMap((name) => serviceTraffic(name, fileOf)),
  ];
  return [
    ...section.richRules.flatMap((text) => richRules(text, fileOf)),
    ...opened.map((traffic) => ({ ...traffic, allows: true, priority: 0 })),
  ]
    .sort((a, b) => a.priority - b.priority || (a.priority === 0 ? Number(a.allows) - Number(b.allows) : 0))
    .map((rule) => ({ ...rule, owner: { kind, name: section.name } }));
}

function targetOf(section: Section, kind: 'zone' | 'policy'): FirewalldRule[] {
  const [target] = wordsOf(section, 'target');
  return target === 'CONTINUE' ? [] : [{ allows: target === 'ACCEPT', owner: { kind, name: section.name } }];
}

/** The rules for what enters the host through a zone. Policies come before or after the zone's own, by priority. */
function zoneRules({ policies }: FirewalldConfig, zone: Section, fileOf: ServiceFile): FirewalldRule[] {
  const priorityOf = (policy: Section): number => Number(wordsOf(policy, 'priority')[0]);
  const applying = policies
    .filter((policy) => wordsOf(policy, 'egress-zones').includes('HOST'))
    .filter((policy) => wordsOf(policy, 'ingress-zones').some((name) => name === 'ANY' || name === zone.name))
    .sort((a, b) => priorityOf(a) - priorityOf(b));
  const rulesOf = (policy: Section): FirewalldRule[] => [
    ...ownRules(policy, 'policy', fileOf),
    ...targetOf(policy, 'policy'),
  ];
  return [
    ...applying.filter((policy) => priorityOf(policy) < 0).flatMap(rulesOf),
    ...ownRules(zone, 'zone', fileOf),
    ...applying.filter((policy) => priorityOf(policy) > 0).flatMap(rulesOf),
    ...targetOf(zone, 'zone'),
  ];
}

/** The rules for what arrives on an interface of this zone. A zone that has the packet's source takes it first. */
export function rulesFor(config: FirewalldConfig, interfaceZone: string, fileOf: ServiceFile): FirewalldRule[] {
  const bySource = config.zones.flatMap((zone) => {
    const sources = wordsOf(zone, 'sources').flatMap((source) => remotesFor(source) ?? []);
    const rules = sources.length > 0 ? zoneRules(config, zone, fileOf) : [];
    return sources.flatMap((source) => rules.map((rule) => ({ ...rule, remotes: [source, ...(rule.remotes ?? [])] })));
  });
  const zone = config.zones.find(({ name }) => name === interfaceZone);
  return [...bySource, ...(zone ? zoneRules(config, zone, fileOf) : [])];
}
