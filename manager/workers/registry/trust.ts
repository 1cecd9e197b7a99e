// Which registries may be reached insecurely, and which token services may be sent a registry's login.

import ipaddr from 'ipaddr.js';

/** Whether a host may be reached over plain HTTP, or with a certificate that isn't trusted. */
export type MayBeInsecure = (url: URL, isProxied?: boolean) => Promise<boolean>;

const LOOPBACK = ['127.0.0.0/8', '::1/128'];

/** A URL's host name, without the brackets of an IPv6 address. */
export function bareHost({ hostname }: URL): string {
  return hostname.replace(/^\[|\]$/g, '');
}

/** A URL's port, even if it is the scheme's default, which a list of hosts may spell out. */
export function portOf({ port, protocol }: URL): string {
  return port || (protocol === 'https:' ? '443' : '80');
}

/** As in Docker, a host is insecure if it is listed, or if one of its addresses is loopback or in a listed range. */
export function insecureHosts(listed: string[], resolve: (name: string) => Promise<string[]>): MayBeInsecure {
  const hosts = new Set(listed.map((entry) => entry.toLowerCase()));
  const ranges = [...LOOPBACK, ...listed]
    .filter((entry) => ipaddr.isValidCIDR(entry))
    .map((entry) => ipaddr.parseCIDR(entry));
  const listsRange = listed.some((entry) => ipaddr.isValidCIDR(entry) && !LOOPBACK.includes(entry));
  return async (url, isProxied = false) => {
    if (hosts.has(url.host) || hosts.has(`${url.hostname}:${portOf(url)}`)) return true;
    // Behind a proxy there may be no name server, so don't wait for one unless its answer can matter.
    if (isProxied && !listsRange) return false;
    const name = bareHost(url);
    // If the name doesn't resolve, the request that follows reports it.
    const addresses = ipaddr.isValid(name) ? [name] : await resolve(name).catch(() => []);
    return addresses
      .map((address) => ipaddr.process(address))
      .some((address) => ranges.some(([base, bits]) => address.kind() === base.kind() && address.match(base, bits)));
  };
}

/**
 * Whether the registry's login may be sent to the token service that it names. That must be on the same host, or use
 * TLS and be in the same domain, as auth.docker.io is for registry-1.docker.io.
 */
export function mayHaveLogin(realm: URL, registry: URL): boolean {
  const isTls = realm.protocol === 'https:';
  if (realm.hostname === registry.hostname) return isTls || registry.protocol === 'http:';
  if (!isTls || ipaddr.isValid(registry.hostname)) return false;
  const labels = registry.hostname.split('.');
  return `.${realm.hostname}`.endsWith(`.${labels.slice(labels.length > 2 ? 1 : 0).join('.')}`);
}
