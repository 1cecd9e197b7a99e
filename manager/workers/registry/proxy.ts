// Chooses the proxy for a request to a registry, by the rules of Go's HTTP client, which Docker uses.

import ipaddr from 'ipaddr.js';
import { type ProxyVariable, parseProxy } from '../../../shared/util/proxy.ts';
import { bareHost, portOf } from './trust.ts';

export type ProxySettings = Partial<Record<ProxyVariable, string | undefined>>;

/**
 * Whether a NO_PROXY entry covers a URL. `example.com` covers its subdomains too, `.example.com` only the subdomains,
 * and a CIDR range only hosts that are written as addresses.
 */
function covers(entry: string, url: URL): boolean {
  const host = bareHost(url);
  const address = ipaddr.isValid(host) ? ipaddr.process(host) : undefined;
  if (entry === '*') return true;
  if (ipaddr.isValidCIDR(entry)) {
    const [base, bits] = ipaddr.parseCIDR(entry);
    return address?.kind() === base.kind() && address.match(base, bits);
  }
  const [, bracketed, plain, port] = /^(?:\[(.+)\]|([^:]+))(?::(\d+))?$/.exec(entry) ?? [];
  const name = (bracketed ?? plain ?? entry).replace(/^\*\./, '.');
  if (port && port !== portOf(url)) return false;
  if (address) return ipaddr.isValid(name) && ipaddr.process(name).toString() === address.toString();
  return name.startsWith('.') ? host.endsWith(name) : `.${host}`.endsWith(`.${name}`);
}

function isListed(list: string, url: URL): boolean {
  const entries = list.toLowerCase().split(',');
  return entries.some((entry) => entry.trim() !== '' && covers(entry.trim(), url));
}

/** Loopback never uses a proxy, so `settings` is not even called for it. */
export async function proxyFor(url: URL, settings: () => Promise<ProxySettings>): Promise<URL | undefined> {
  if (isListed('127.0.0.0/8,::1', url) || url.hostname === 'localhost') return undefined;
  const variable = url.protocol === 'https:' ? 'HTTPS_PROXY' : 'HTTP_PROXY';
  const { [variable]: proxy, NO_PROXY = '' } = await settings();
  return proxy && !isListed(NO_PROXY, url) ? parseProxy(variable, proxy) : undefined;
}
