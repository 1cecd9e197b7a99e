import { isIPv6 } from 'node:net';
import { InputError } from './errors.ts';

export const DEFAULT_PORT = 7373;

export interface Address {
  host: string;
  port: number;
}

/** Reads `HOST:PORT`, `[V6]:PORT`, `HOST` or `:PORT`. The last has an empty host. */
export function parseAddress(text: string, defaultPort: number = DEFAULT_PORT): Address {
  // Node takes some 10 ms to compile its pattern for IPv6, and every command reads an address.
  if (/:.*:/.test(text) && isIPv6(text)) return { host: text, port: defaultPort };
  const match = /^(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*))(?::(\d{1,5}))?$/.exec(text);
  const port = Number(match?.[3] ?? defaultPort);
  if (!match || text === '' || port > 65_535) throw new InputError(`"${text}" is not an address; write HOST:PORT`);
  return { host: match[1] ?? match[2] ?? '', port };
}

export function formatAddress({ host, port }: Address): string {
  return isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`;
}

const MAX_MANAGERS = 64;

/**
 * Drops duplicates and unreadable addresses, and keeps the order. One unreadable address would otherwise fail every
 * dial.
 */
export function usableAddresses(addresses: string[]): string[] {
  const isUsable = (address: string): boolean => {
    try {
      return parseAddress(address).port > 0;
    } catch {
      return false;
    }
  };
  return [...new Set(addresses)].filter(isUsable).slice(0, MAX_MANAGERS);
}

/** Names a published port as `8080/tcp`, which is how agents and managers exchange it. */
export function portKey({ published, protocol }: { published?: number | undefined; protocol: string }): string {
  return `${published}/${protocol}`;
}
