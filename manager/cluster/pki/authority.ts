// The files of the cluster's CA and of the manager's own certificate. The library that makes certificates is loaded
// only when one is missing.
import { createPrivateKey, X509Certificate } from 'node:crypto';
import { existsSync } from 'node:fs';
import { isIP } from 'node:net';
import { join } from 'node:path';
import { sha256 } from '../../../shared/util/canonical.ts';
import { isDiskFull, readFileIfThere, writePrivateFile } from '../../../shared/util/fs.ts';
import type { KeyAndCert } from './certificates.ts';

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

function isPair({ key, cert }: KeyAndCert): boolean {
  try {
    return new X509Certificate(cert).checkPrivateKey(createPrivateKey(key));
  } catch {
    return false;
  }
}

/** Checks the key against the certificate: it is seldom used, so a damaged key would go unnoticed into every backup. */
export async function readCa(folder: string): Promise<KeyAndCert> {
  const read = async (name: string): Promise<string> => (await readFileIfThere(join(folder, name))) ?? '';
  const ca = { key: await read('ca.key'), cert: await read('ca.crt') };
  if (isPair(ca)) return ca;
  const waysOut = 'Copy both from another manager, or load a backup into a new --data-dir with "berth restore FILE"';
  throw new Error(`ca.crt or ca.key in ${folder} is missing or damaged. ${waysOut}`);
}

/**
 * The manager's certificate, issued anew if it lacks one of `hosts`. Berth's own clients check only the CA's hash. The
 * names are for other clients, such as curl.
 */
export async function serverCertFor(folder: string, ca: KeyAndCert, hosts: string[]): Promise<KeyAndCert> {
  const path = join(folder, 'server.pem');
  let pem = await readFileIfThere(path);
  const leaf = pem?.endsWith(ca.cert) && isPair({ key: pem, cert: pem }) ? new X509Certificate(pem) : undefined;
  if (!pem || !leaf || !hosts.every((host) => (isIP(host) ? leaf.checkIP(host) : leaf.checkHost(host)))) {
    const { key, cert } = await (await import('./certificates.ts')).issueServerCert(ca, hosts);
    pem = key + cert;
    await writePrivateFile(path, pem).catch((error: unknown) => {
      if (!isDiskFull(error)) throw error;
    });
  }
  return { key: pem, cert: pem };
}
