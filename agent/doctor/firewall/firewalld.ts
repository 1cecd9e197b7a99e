// Checks firewalld's configuration, and writes the firewall-cmd commands that open what is closed.
import type { Finding } from '../../../shared/protocol/doctor.ts';
import { BRIDGE, TUNNEL } from '../../hooks/network/layout.ts';
import { finding } from '../../util/finding.ts';
import {
  type FirewalldConfig,
  type FirewalldRule,
  rulesFor,
  type ServiceFile,
  sectionsIn,
  wordsOf,
  zoneOf,
} from './firewalld-config.ts';
import { findGap, type Gap, type Need, portOf, trafficOf } from './rules.ts';

const NAME = 'firewalld';
const DOCKER_ZONE = 'docker';
const LOWEST_PRIORITY = -32768;
const AFTER_RELOAD = 'after the next reload or reboot, ';

/** What `firewall-cmd` prints for `--list-all-zones` and `--list-all-policies`. */
export interface Listings {
  zones: string;
  policies: string;
}

export interface FirewalldState {
  defaultZone: string;
  running: Listings;
  permanent: Listings;
  serviceFile: ServiceFile;
}

interface Configs {
  running: FirewalldConfig;
  permanent: FirewalldConfig;
}

function configOf({ zones, policies }: Listings): FirewalldConfig {
  return { zones: sectionsIn(zones), policies: sectionsIn(policies) };
}

/**
 * Changes each configuration by itself. A reload would drop the user's other running changes, and makes Docker rebuild
 * its rules, which fails if the next remedy's reload interrupts it.
 */
function remedyOf(running: string[], permanent: string[]): string {
  return [...running, ...permanent.map((flags) => `--permanent ${flags}`)]
    .map((flags) => `sudo firewall-cmd ${flags}`)
    .join(' && ');
}

/** The flags that allow the traffic for one remote address, or for all. */
function changeFor(need: Need, { rule }: Gap<FirewalldRule>, remote: string | undefined): string {
  const { port, protocol } = need;
  const owner = `--${rule.owner.kind}=${rule.owner.name}`;
  if (!rule.text && !remote) return `${owner} --add-${port === undefined ? 'protocol' : 'port'}=${portOf(need)}`;
  const words = [
    // Only a rich rule with a lower priority gets ahead of a rich rule that denies.
    ...(rule.text ? [`priority=${Math.max(Math.min(rule.priority ?? 0, 0) - 1, LOWEST_PRIORITY)}`] : []),
    ...(remote ? [`family=ipv4 source address=${remote}`] : []),
    port === undefined ? `protocol value=${protocol}` : `port port=${port} protocol=${protocol}`,
  ];
  return `${owner} --add-rich-rule='rule ${words.join(' ')} accept'`;
}

function changesFor(need: Need, gap: Gap<FirewalldRule> | undefined): string[] {
  if (!gap) return [];
  return (gap.remotes.length > 0 ? gap.remotes : [undefined]).map((remote) => changeFor(need, gap, remote));
}

function needFindings(need: Need, { running, permanent }: Configs, state: FirewalldState): Finding[] {
  // NetworkManager gives an interface its zone at run time, so the permanent configuration doesn't show that.
  const gapIn = (config: FirewalldConfig): Gap<FirewalldRule> | undefined =>
    findGap(need, (device) => rulesFor(config, zoneOf(running, device) ?? state.defaultZone, state.serviceFile));
  const [now, later] = [gapIn(running), gapIn(permanent)];
  const gap = now ?? later;
  if (!gap) return [];
  const { owner, text } = gap.rule;
  const subject = `${text ? `the rule '${text}' in ` : ''}firewalld's ${owner.kind} ${owner.name}`;
  const problem = `${now ? '' : AFTER_RELOAD}${subject} blocks ${trafficOf(need, gap)}, so ${need.consequence}`;
  return [finding(NAME, problem, remedyOf(changesFor(need, now), changesFor(need, later)))];
}

function tunnelFindings({ running, permanent }: Configs, defaultZone: string): Finding[] {
  const closedZoneIn = (config: FirewalldConfig): string | undefined => {
    const name = zoneOf(config, TUNNEL) ?? defaultZone;
    const isOpen = config.zones.some((zone) => zone.name === name && wordsOf(zone, 'target')[0] === 'ACCEPT');
    return isOpen ? undefined : name;
  };
  const [now, later] = [closedZoneIn(running), closedZoneIn(permanent)];
  if (!now && !later) return [];
  const problem = `${now ? '' : AFTER_RELOAD}${TUNNEL} is in firewalld's zone ${now ?? later}, which blocks traffic from tasks on other nodes`;
  const trust = [`--zone=trusted --change-interface=${TUNNEL}`];
  return [finding(NAME, problem, remedyOf(now ? trust : [], later ? trust : []))];
}

/** Docker puts each of its bridges in its own zone, and fails if the bridge is in another one. */
function bridgeFindings({ running, permanent }: Configs): Finding[] {
  const otherZoneIn = ({ zones }: FirewalldConfig): string | undefined =>
    zones.find((zone) => zone.name !== DOCKER_ZONE && wordsOf(zone, 'interfaces').includes(BRIDGE))?.name;
  const [now, later] = [otherZoneIn(running), otherZoneIn(permanent)];
  if (!now && !later) return [];
  const problem = `${BRIDGE} is in firewalld's zone ${later ?? now} and not in Docker's, so Docker fails with ZONE_CONFLICT`;
  const removeFrom = (zone: string | undefined): string[] =>
    zone ? [`--zone=${zone} --remove-interface=${BRIDGE}`] : [];
  // Docker adds its bridges to the running configuration only, and makes its zone when it first starts under firewalld.
  const canMove = now && running.zones.some(({ name }) => name === DOCKER_ZONE);
  const move = canMove ? [`--zone=${DOCKER_ZONE} --change-interface=${BRIDGE}`] : removeFrom(now);
  return [finding(NAME, problem, remedyOf(move, removeFrom(later)))];
}

/** `hasDevices` is whether the host is, or is to be, on the cluster network. */
export function firewalldFindings(state: FirewalldState, needs: Need[], hasDevices: boolean): Finding[] {
  const configs = { running: configOf(state.running), permanent: configOf(state.permanent) };
  const problems = [
    // Zones filter only what comes in.
    ...needs.filter(({ direction }) => direction === 'in').flatMap((need) => needFindings(need, configs, state)),
    ...(hasDevices ? [...tunnelFindings(configs, state.defaultZone), ...bridgeFindings(configs)] : []),
  ];
  return problems.length > 0 ? problems : [{ name: NAME }];
}
