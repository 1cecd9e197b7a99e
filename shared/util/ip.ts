import ipaddr from 'ipaddr.js';

// Arithmetic on IPv4 and IPv6 address ranges.

export interface AddressRange {
  first: bigint;
  last: bigint;
  family: 4 | 6;
}

/** The addresses of a CIDR range as numbers, or undefined if the text is malformed. */
export function rangeOf(cidr = ''): AddressRange | undefined {
  // Left to choose, ipaddr.js tries IPv6 first, and throws and catches an error for every IPv4 range.
  const parser = cidr.includes(':') ? ipaddr.IPv6 : ipaddr.IPv4;
  if (!parser.isValidCIDR(cidr)) return undefined;
  const [address, prefix] = parser.parseCIDR(cidr);
  const bytes = address.toByteArray();
  const number = bytes.reduce((sum, byte) => sum * 256n + BigInt(byte), 0n);
  const size = 2n ** BigInt(bytes.length * 8 - prefix);
  const first = number - (number % size);
  return { first, last: first + size - 1n, family: bytes.length === 4 ? 4 : 6 };
}

export function overlaps(one: string | undefined, other: string | undefined): boolean {
  const [a, b] = [rangeOf(one), rangeOf(other)];
  return a !== undefined && a.family === b?.family && a.first <= b.last && b.first <= a.last;
}

export function addressAt(number: bigint, family: 4 | 6): string {
  const length = family === 4 ? 4 : 16;
  const bytes = Array.from({ length }, (_, index) => Number((number >> BigInt(8 * (length - 1 - index))) & 255n));
  return ipaddr.fromByteArray(bytes).toString();
}

/** The one spelling of an IP or MAC address. */
export function canonicalAddress(address: string): string {
  return ipaddr.IPv6.isValid(address) ? ipaddr.parse(address).toString() : address.toLowerCase();
}
