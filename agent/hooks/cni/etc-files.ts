// Writes a CNI task's /etc/resolv.conf and /etc/hosts from the result of its plugins.
import { readFile, writeFile } from 'node:fs/promises';
import { isIP } from 'node:net';
import { z } from 'zod';
import type { Settings } from '../../../shared/model/settings.ts';
import type { Holder } from './holder.ts';

const Word = z.string().regex(/^[!-~]+$/);
const Words = z.array(Word).catch([]);
const OldAddress = z.object({ ip: z.string() }).optional().catch(undefined);
const Result = z.object({
  ips: z.array(z.object({ address: z.string() })).catch([]),
  ip4: OldAddress,
  ip6: OldAddress,
  dns: z
    .object({ nameservers: Words, search: Words, options: Words, domain: Word.catch('') })
    .optional()
    .catch(undefined),
});

export function addressesOf(result: unknown): string[] {
  const { ips, ip4, ip6 } = Result.parse(result);
  return [...ips.map(({ address }) => address), ip4?.ip, ip6?.ip].map((cidr) => cidr?.split('/')[0] ?? '').filter(isIP);
}

/** For each keyword, the service's own setting wins, then the network's, and then the host's. */
export function resolverFile(before: string, result: unknown, settings: Settings): string {
  const { dns } = Result.parse(result);
  if (!dns) return before;
  const search = dns.search.join(' ') || dns.domain;
  const kinds: [keyword: string, values: string[], own: string[] | undefined][] = [
    ['nameserver', dns.nameservers, settings.dns],
    ['search', [search], settings.dnsSearch],
    ['options', [dns.options.join(' ')], settings.dnsOptions],
  ];
  let lines = before.split('\n').filter(Boolean);
  for (const [keyword, values, own] of kinds) {
    if (own?.length || !values[0]) continue;
    lines = [...lines.filter((line) => !line.startsWith(keyword)), ...values.map((value) => `${keyword} ${value}`)];
  }
  return `${lines.join('\n')}\n`;
}

/**
 * Writes both files in place, because they are bind-mounted into containers. The task's own host name is added to
 * /etc/hosts, because many programs won't start if it has no address.
 */
export async function writeNames(holder: Holder, result: unknown, settings: Settings = {}): Promise<void> {
  const { ResolvConfPath: resolvers, HostsPath: hosts, Config: config } = holder;
  await writeFile(resolvers, resolverFile(await readFile(resolvers, 'utf8'), result, settings));
  const names = config.Domainname ? `${config.Hostname}.${config.Domainname} ${config.Hostname}` : config.Hostname;
  const others = (await readFile(hosts, 'utf8')).split('\n').filter((line) => line && !line.endsWith(`\t${names}`));
  await writeFile(
    hosts,
    `${[...others, ...addressesOf(result).map((address) => `${address}\t${names}`)].join('\n')}\n`,
  );
}
