import type { LookupAddress } from 'node:dns';
import { lookup } from 'node:dns/promises';
import { setMaxListeners } from 'node:events';
import { Agent as HttpAgent } from 'node:http';
import { Agent as HttpsAgent } from 'node:https';
import type { LookupFunction } from 'node:net';
import { join } from 'node:path';
import type { SecureContext } from 'node:tls';
import { secureContextFor } from './certificates.ts';
import { type ProxySettings, proxyFor } from './proxy.ts';
import { insecureHosts, type MayBeInsecure } from './trust.ts';

/**
 * By default Node gives up on each of a host's addresses but the last after 250 ms, which is less than some round
 * trips.
 */
const ADDRESS_TIMEOUT_MS = 2000;

export interface ConnectionSettings {
  /** Each is `host:port` or a CIDR range, as the engines list them. */
  insecureRegistries: string[];
  /** The folder with Docker's `certs.d` and `daemon.json`. */
  dockerFolder?: string;
  resolve?: (name: string) => Promise<LookupAddress[]>;
}

/** How requests reach one origin. */
export interface Route {
  agent: HttpAgent;
  proxy: URL | undefined;
  isInsecure: boolean;
  secureContext: SecureContext | undefined;
}

function cached<Value>(made: Map<string, Value>, key: string, make: () => Value): Value {
  const value = made.get(key) ?? make();
  made.set(key, value);
  return value;
}

/**
 * The connections that one deploy's image look-ups share. They are made as Docker on this machine makes them: through
 * its proxy, and with its certificates. Names and settings are cached only in this object, so the next deploy sees a
 * change.
 */
export class Connections {
  private readonly dockerFolder: string;
  private readonly resolve: (name: string) => Promise<LookupAddress[]>;
  private readonly mayBeInsecure: MayBeInsecure;
  private readonly routes = new Map<string, Promise<Route>>();
  private readonly closed = new AbortController();
  private proxySettings: Promise<ProxySettings> | undefined;

  constructor({
    insecureRegistries,
    dockerFolder = '/etc/docker',
    resolve = (name) => lookup(name, { all: true }),
  }: ConnectionSettings) {
    const addresses = new Map<string, Promise<LookupAddress[]>>();
    this.dockerFolder = dockerFolder;
    this.resolve = (name) => cached(addresses, name, () => resolve(name));
    this.mayBeInsecure = insecureHosts(insecureRegistries, async (name) =>
      (await this.resolve(name)).map(({ address }) => address),
    );
    setMaxListeners(0, this.closed.signal);
  }

  /**
   * `registryNames` are folders in `certs.d`. A registry's certificates are also used for the hosts that it redirects
   * to.
   */
  routeTo(url: URL, registryNames: string[]): Promise<Route> {
    return cached(this.routes, [url.origin, ...registryNames].join(' '), () => this.newRoute(url, registryNames));
  }

  close(): void {
    this.closed.abort();
    for (const route of this.routes.values())
      route.then(
        ({ agent }) => agent.destroy(),
        () => undefined,
      );
  }

  private async newRoute(url: URL, registryNames: string[]): Promise<Route> {
    const proxy = await proxyFor(url, () => {
      this.proxySettings ??= import('./proxy-settings.ts').then((late) => late.readProxySettings(this.dockerFolder));
      return this.proxySettings;
    });
    const isTls = url.protocol === 'https:';
    const folders = registryNames.map((name) => join(this.dockerFolder, 'certs.d', name));
    const [isInsecure, secureContext] = await Promise.all([
      this.mayBeInsecure(url, proxy !== undefined),
      isTls || proxy?.protocol === 'https:' ? secureContextFor(folders) : undefined,
    ]);
    const options = {
      keepAlive: true,
      autoSelectFamily: true,
      autoSelectFamilyAttemptTimeout: ADDRESS_TIMEOUT_MS,
      lookup: this.lookup,
    };
    // The signal closes a connection to a proxy that never answers. `agent.destroy()` can't, as the agent doesn't have
    // that socket yet.
    const agent = proxy
      ? (await import('./proxy-agent.ts')).proxyAgent(proxy, url, {
          ...options,
          secureContext,
          signal: this.closed.signal,
        })
      : new (isTls ? HttpsAgent : HttpAgent)(options);
    return { agent, proxy, isInsecure, secureContext };
  }

  /** Resolves through the cache. With `autoSelectFamily`, Node always asks for all addresses. */
  private readonly lookup: LookupFunction = (name, _options, done) => {
    this.resolve(name).then(
      (addresses) => done(null, addresses),
      (error: NodeJS.ErrnoException) => done(error, []),
    );
  };
}
