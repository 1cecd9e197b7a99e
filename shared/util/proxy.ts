import { InputError } from './errors.ts';

/** Docker reads each in upper case first, and then in lower case. */
export const PROXY_VARIABLES = ['HTTP_PROXY', 'HTTPS_PROXY', 'NO_PROXY'] as const;
export type ProxyVariable = (typeof PROXY_VARIABLES)[number];

const SCHEMES = ['http:', 'https:', 'socks5:', 'socks5h:'];

/**
 * Parses a proxy's URL as Docker does: with no scheme it is HTTP. The error doesn't quote the text, which may hold a
 * password.
 */
export function parseProxy(variable: ProxyVariable, text: string): URL {
  const whole = text.includes('://') ? text : `http://${text}`;
  const url = URL.canParse(whole) ? new URL(whole) : undefined;
  // With a bare "/" or "#" in the password, its start would be taken for the port, and be shown in messages.
  const isEncoded = !/%(?![0-9a-f]{2})|:\/\/.*[/\\?#].*@/i.test(whole);
  if (url?.hostname && SCHEMES.includes(url.protocol) && isEncoded) return url;
  throw new InputError(
    `${variable} is not a proxy's URL; write it like http://USER:PASSWORD@HOST:PORT, with special characters percent-encoded`,
  );
}
