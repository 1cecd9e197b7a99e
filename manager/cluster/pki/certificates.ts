// Makes X.509 certificates.
import 'reflect-metadata';
import { createPrivateKey, KeyObject, webcrypto } from 'node:crypto';
import { isIP } from 'node:net';
import * as x509 from '@peculiar/x509';

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
const CA_NAME = 'CN=Berth cluster CA';

/** A cluster that was off for years, or a host that boots in 1970, must find its certificates valid. */
const ALWAYS = { notBefore: new Date(0), notAfter: new Date('9999-12-31T23:59:59Z') };

/** Both are PEM. */
export interface KeyAndCert {
  key: string;
  cert: string;
}

function newKeys(): Promise<webcrypto.CryptoKeyPair> {
  return webcrypto.subtle.generateKey(ALGORITHM, true, ['sign', 'verify']);
}

function toPem(key: webcrypto.CryptoKey): string {
  return KeyObject.from(key).export({ type: 'pkcs8', format: 'pem' }).toString();
}

export async function createCa(): Promise<KeyAndCert> {
  const keys = await newKeys();
  const cert = await x509.X509CertificateGenerator.createSelfSigned({
    name: CA_NAME,
    ...ALWAYS,
    signingAlgorithm: ALGORITHM,
    keys,
    extensions: [
      new x509.BasicConstraintsExtension(true, 0, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
      await x509.SubjectKeyIdentifierExtension.create(keys.publicKey),
    ],
  });
  return { key: toPem(keys.privateKey), cert: `${cert.toString('pem')}\n` };
}

/** A manager's certificate, followed by the CA's so that clients can check the CA's hash. */
export async function issueServerCert(ca: KeyAndCert, hosts: string[]): Promise<KeyAndCert> {
  const keys = await newKeys();
  const caKey = createPrivateKey(ca.key).export({ type: 'pkcs8', format: 'der' });
  const cert = await x509.X509CertificateGenerator.create({
    subject: 'CN=Berth manager',
    issuer: CA_NAME,
    ...ALWAYS,
    signingAlgorithm: ALGORITHM,
    publicKey: keys.publicKey,
    signingKey: await webcrypto.subtle.importKey('pkcs8', caKey, ALGORITHM, false, ['sign']),
    extensions: [
      new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
      new x509.SubjectAlternativeNameExtension(hosts.map((value) => ({ type: isIP(value) ? 'ip' : 'dns', value }))),
      await x509.AuthorityKeyIdentifierExtension.create(new x509.X509Certificate(ca.cert).publicKey),
    ],
  });
  return { key: toPem(keys.privateKey), cert: `${cert.toString('pem')}\n${ca.cert}` };
}
