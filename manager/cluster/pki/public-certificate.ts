// The user's own certificate (--tls-cert and --tls-key), for browsers and other clients that don't know the cluster's
// CA.
import { createPrivateKey, X509Certificate } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { createSecureContext, type SecureContext, type TlsOptions } from 'node:tls';
import { MANAGER_SERVER_NAME } from '../../../shared/client/dial.ts';
import { InputError, messageOf } from '../../../shared/util/errors.ts';
import type { Log } from '../../../shared/util/log.ts';

/** The files are read again at a handshake, at most this often, so that a renewal needs no restart. */
const REREAD_MS = 2000;

export interface CertificateFiles {
  certFile: string;
  keyFile: string;
}

interface Loaded {
  leaf: X509Certificate;
  context: SecureContext;
}

async function load({ certFile, keyFile }: CertificateFiles): Promise<Loaded> {
  let reading = `--tls-cert: ${certFile}`;
  try {
    const cert = await readFile(certFile);
    const leaf = new X509Certificate(cert);
    reading = `--tls-key: ${keyFile}`;
    const key = await readFile(keyFile);
    if (!leaf.checkPrivateKey(createPrivateKey(key))) throw new Error(`it is not the key of ${certFile}`);
    return { leaf, context: createSecureContext({ cert, key, minVersion: 'TLSv1.2' }) };
  } catch (error) {
    throw new InputError(`${reading} can't be used: ${messageOf(error)}`);
  }
}

/** Throws InputError unless the files are a certificate and its key. */
export async function checkCertificate(files: CertificateFiles): Promise<void> {
  await load(files);
}

/**
 * Serves the user's certificate to a client that asks for one of its names. All others get the cluster's own, which
 * agents and the CLI pin. Throws InputError unless the files are a certificate and its key.
 */
export async function publicCertificate(files: CertificateFiles, log: Log): Promise<Pick<TlsOptions, 'SNICallback'>> {
  let current = Promise.resolve(await load(files));
  let readAtMs = performance.now();
  let lastWarning: string | undefined;

  // A renewal writes two files. In between they don't match, and the last good pair is served.
  async function reread(last: Loaded): Promise<Loaded> {
    try {
      const loaded = await load(files);
      lastWarning = undefined;
      return loaded;
    } catch (error) {
      if (lastWarning !== messageOf(error)) log.warn({}, `the earlier certificate stays: ${messageOf(error)}`);
      lastWarning = messageOf(error);
      return last;
    }
  }

  return {
    SNICallback(name, serve) {
      if (name === MANAGER_SERVER_NAME) return serve(null);
      if (performance.now() - readAtMs > REREAD_MS) {
        readAtMs = performance.now();
        current = current.then(reread);
      }
      void current
        .then(({ leaf, context }) => (leaf.checkHost(name) ? context : undefined))
        .then((context) => serve(null, context), serve);
    },
  };
}
