import { X509Certificate } from 'node:crypto';
import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { isIP } from 'node:net';
import { join } from 'node:path';
import { sha256 } from '../../shared/canonical.ts';
import { readFileIfThere, writePrivateFile } from '../../shared/host/files.ts';
import type { KeyAndCert } from './certificates.ts';

// The CA and the manager's own certificate, as files. The library that makes them is loaded only when one is missing.

export function hasCa(folder: string): boolean {
  return existsSync(join(folder, 'ca.crt'));
}

export function hashOfCa({ cert }: KeyAndCert): string {
  return sha256(new X509Certificate(cert).raw);
}

export async function makeCa(folder: string): Promise<KeyAndCert> {
  const ca = await (await import('./certificates.ts')).createCa();
  await writePrivateFile(join(folder, 'ca.key'), ca.key);
  await writePrivateFile(join(folder, 'ca.crt'), ca.cert);
  return ca;
}

export async function readCa(folder: string): Promise<KeyAndCert> {
  return {
    key: await readFile(join(folder, 'ca.key'), 'utf8'),
    cert: await readFile(join(folder, 'ca.crt'), 'utf8'),
  };
}

/** Berth's own clients check only the pin. The names are for others, such as curl. */
export async function serverCertFor(folder: string, ca: KeyAndCert, hosts: string[]): Promise<KeyAndCert> {
  const path = join(folder, 'server.pem');
  let pem = await readFileIfThere(path);
  const leaf = pem?.endsWith(ca.cert) ? new X509Certificate(pem) : undefined;
  if (!pem || !leaf || !hosts.every((host) => (isIP(host) ? leaf.checkIP(host) : leaf.checkHost(host)))) {
    const { key, cert } = await (await import('./certificates.ts')).issueServerCert(ca, hosts);
    pem = key + cert;
    await writePrivateFile(path, pem);
  }
  return { key: pem, cert: pem };
}
