// A file of its own, so that the proxy libraries are loaded only when a proxy is used.

import type { Agent, AgentOptions } from 'node:http';
import type { ConnectionOptions } from 'node:tls';
import { HttpProxyAgent } from 'http-proxy-agent';
import { HttpsProxyAgent } from 'https-proxy-agent';
import { SocksProxyAgent } from 'socks-proxy-agent';

/**
 * Uses a proxy as Docker does: TLS is tunnelled, plain HTTP is handed to the proxy, and the proxy resolves every name.
 */
export function proxyAgent(
  proxy: URL,
  target: URL,
  options: AgentOptions & ConnectionOptions & { signal: AbortSignal },
): Agent {
  if (proxy.protocol.startsWith('socks')) return new SocksProxyAgent(proxy.href.replace(/^\w+/, 'socks5h'), options);
  return target.protocol === 'https:' ? new HttpsProxyAgent(proxy, options) : new HttpProxyAgent(proxy, options);
}
