import { lookup } from 'node:dns/promises';
import ipaddr from 'ipaddr.js';

/** Whether a host may be reached over plain HTTP, or with a certificate that isn't trusted. */
export type MayBeInsecure = (url: URL) => Promise<boolean>;

const LOOPBACK = ['127.0.0.0/8', '::1/128'];

async function addressesOf(name: string): Promise<string[]> {
  return (await lookup(name, { all: true })).map(({ address }) => address);
}

/** As the engine decides it: the host is listed, or one of its addresses is in a listed range. */
export function insecureHosts(
  listed: string[],
  resolve: (name: string) => Promise<string[]> = addressesOf,
): MayBeInsecure {
  const hosts = new Set(listed.map((entry) => entry.toLowerCase()));
  const ranges = [...LOOPBACK, ...listed]
    .filter((entry) => ipaddr.isValidCIDR(entry))
    .map((entry) => ipaddr.parseCIDR(entry));
  return async (url) => {
    // A URL drops its scheme's own port, which the list may spell out.
    const port = url.port || (url.protocol === 'https:' ? '443' : '80');
    if (hosts.has(url.host) || hosts.has(`${url.hostname}:${port}`)) return true;
    const name = url.hostname.replace(/^\[|\]$/g, '');
    // A name that doesn't resolve is reported by the request that follows.
    const addresses = ipaddr.isValid(name) ? [name] : await resolve(name).catch(() => []);
    return addresses
      .map((address) => ipaddr.process(address))
      .some((address) => ranges.some(([base, bits]) => address.kind() === base.kind() && address.match(base, bits)));
  };
}

/**
 * Whether the token service that a registry names may be shown the registry's login: on the same host, or over TLS in
 * the same domain, as auth.docker.io is for registry-1.docker.io.
 */
export function mayHaveLogin(realm: URL, registry: URL): boolean {
  const isTls = realm.protocol === 'https:';
  if (realm.hostname === registry.hostname) return isTls || registry.protocol === 'http:';
  if (!isTls || ipaddr.isValid(registry.hostname)) return false;
  const labels = registry.hostname.split('.');
  return `.${realm.hostname}`.endsWith(`.${labels.slice(labels.length > 2 ? 1 : 0).join('.')}`);
}
