import { buffer } from 'node:stream/consumers';
import { FLOATING_LABEL } from '../../agent/hooks/network/layout.ts';
import { readContent } from '../../manager/workers/backup/content.ts';
import { insist } from './report.ts';
import { AGENT_DATA, type Site } from './site.ts';

/** What a stack leaves in the store on purpose is its volumes' places and its events. */
const PASSING_RECORDS = /^(task|service|spec|revision|listing|network|piece)\//;

/** For each kind of thing that a task or a stack brings to a host, a script that lists them a line each. */
const LISTINGS = {
  container: "docker ps -a --format '{{.Names}}'",
  network: "docker network ls --format '{{.Name}}'",
  'iptables rule': 'iptables -S; iptables -t nat -S',
  // An engine that is killed as it starts a container leaves mounts and loose links of its own, with or without Berth.
  mount: "cut -d' ' -f5 /proc/self/mountinfo | grep -Ev '^/run/docker/|/docker/(overlay2|containers)/'",
  device: "ls /sys/class/net | grep -v '^veth'",
  'bridge port': "find /sys/class/net/*/brif -mindepth 1 -printf '%f\\n'",
  // The floating address may have moved.
  address: `ip -o -4 address | awk '!/${FLOATING_LABEL}/ { print $2, $4 }'`,
  'routing rule': 'ip -4 rule',
  route: "ip -4 route | sed 's/ *linkdown//; s/ *$//'",
  'secret file': "find /run -path '/run/berth-secrets.*/*'",
  file: `find ${AGENT_DATA} -path '*/files/*' -o -path '*/resolvers/*'`,
};

interface NftObject {
  table?: string;
  name?: string;
  chain?: string;
  expr?: unknown;
  elem?: unknown[];
}

function nftLines(json: string): string[] {
  const { nftables } = JSON.parse(json) as { nftables: Record<string, NftObject>[] };
  return nftables.flatMap(Object.entries).flatMap(([kind, { table, name, chain, expr, elem = [] }]) => {
    if (table !== 'berth') return [];
    if (kind === 'rule') return [`nftables rule in ${chain}: ${JSON.stringify(expr)}`];
    return [
      `nftables ${kind} ${name}`,
      ...elem.map((each: unknown) => `set element in ${name}: ${JSON.stringify(each)}`),
    ];
  });
}

async function inventoryOf({ lab }: Site, host: string): Promise<string[]> {
  const lists = Object.entries(LISTINGS).map(async ([kind, script]) =>
    (await lab.output(host, ['sh', '-ec', script])).split('\n').flatMap((line) => (line ? `${kind} ${line}` : [])),
  );
  const nft = lab.output(host, ['nft', '--json', '--stateless', 'list', 'ruleset']).then(nftLines);
  return (await Promise.all([...lists, nft])).flat().map((line) => `${host}: ${line}`);
}

/** All that could leak, on the hosts and in the store. A task's record is what holds its address. */
export async function inventory(site: Site): Promise<string[]> {
  const { entries } = await readContent(await buffer(await site.admin.open('GET', '/v1/backup', undefined)));
  const records = entries.flatMap(({ key }) => (PASSING_RECORDS.test(key) ? `the store: record ${key}` : []));
  return [...records, ...(await Promise.all(site.hosts.map((host) => inventoryOf(site, host)))).flat()];
}

/** Waits until the cluster network is up, and the engines have finished adding rules of their own for it. */
export function emptyInventory(site: Site): Promise<string[]> {
  let last: string[] = [];
  return insist(async () => {
    const [earlier, lines] = [last, await inventory(site)];
    const count = (start: string): number => earlier.filter((line) => line.startsWith(start)).length;
    const isJoined = (host: string): boolean =>
      count(`${host}: network 0-berth`) > 0 &&
      count(`${host}: routing rule 5000`) >= site.hosts.length - 1 &&
      count(`${host}: nftables set senders`) > 0 &&
      count(`${host}: set element in gateways`) >= site.hosts.length - 1;
    last = lines;
    if (!site.hosts.every(isJoined) || leaks(earlier, lines).length > 0) throw new Error('the network is not up');
    return lines;
  });
}

/** A second copy of a rule is a leak too. */
export function leaks(before: string[], after: string[]): string[] {
  const spare = new Map<string, number>();
  for (const line of before) spare.set(line, (spare.get(line) ?? 0) + 1);
  return after.flatMap((line) => {
    const count = spare.get(line) ?? 0;
    spare.set(line, count - 1);
    return count > 0 ? [] : `left on ${line}`;
  });
}
