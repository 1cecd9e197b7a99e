// The CAs to trust. Official builds of Node know only those that they bundle, and not the host's.
import { readFile } from 'node:fs/promises';
import { rootCertificates } from 'node:tls';

/** Where Debian and Alpine, Fedora, openSUSE, RHEL and macOS keep the system's CAs. */
const SYSTEM_BUNDLES = [
  '/etc/ssl/certs/ca-certificates.crt',
  '/etc/pki/tls/certs/ca-bundle.crt',
  '/etc/ssl/ca-bundle.pem',
  '/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem',
  '/etc/ssl/cert.pem',
];
const CERTIFICATE = /-----BEGIN CERTIFICATE-----([^-]+)-----END CERTIFICATE-----/g;

/**
 * Node's CAs, the system's, and those in `files`, without duplicates. Node's own are needed because the `ca` option
 * replaces them.
 */
export async function authorities(files: string[] = []): Promise<string[]> {
  const { SSL_CERT_FILE, NODE_EXTRA_CA_CERTS } = process.env;
  const paths = [...(SSL_CERT_FILE ? [SSL_CERT_FILE] : SYSTEM_BUNDLES), NODE_EXTRA_CA_CERTS ?? [], ...files].flat();
  const texts = await Promise.all(paths.map((path) => readFile(path, 'utf8').catch(() => '')));
  const all = [...[...rootCertificates, ...texts].join('\n').matchAll(CERTIFICATE)];
  return [...new Map(all.map(([whole, body = '']) => [body.replace(/\s/g, ''), whole])).values()];
}
