// TLS settings for a registry: the CAs to trust, and the client certificate to present.

import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { createSecureContext, type SecureContext, type SecureContextOptions } from 'node:tls';
import { authorities } from '../../../shared/util/authorities.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import { messageOf } from '../../../shared/util/errors.ts';

/** The last TLS context for each set of files. Creating one parses some 150 CAs, which blocks the thread. */
const contexts = new Map<string, { options: SecureContextOptions; context: SecureContext }>();

async function filesIn(folder: string): Promise<string[]> {
  const names = await readdir(folder).catch((): string[] => []);
  return names.sort().map((name) => join(folder, name));
}

async function clientCertificate(path: string): Promise<SecureContextOptions> {
  return { cert: await readFile(path, 'utf8'), key: await readFile(path.replace(/cert$/, 'key'), 'utf8') };
}

/**
 * `folders` are a registry's folders in Docker's `certs.d`. Each `*.crt` there holds CAs, and `NAME.cert` with
 * `NAME.key` is a client certificate.
 */
export async function secureContextFor(folders: string[]): Promise<SecureContext> {
  const files = (await Promise.all(folders.map(filesIn))).flat();
  const ca = await authorities(files.filter((path) => path.endsWith('.crt')));
  const client = files.find((path) => path.endsWith('.cert'));
  try {
    const options = { ca, ...(client && (await clientCertificate(client))) };
    const last = contexts.get(files.join());
    if (last && sameContent(last.options, options)) return last.context;
    const context = createSecureContext(options);
    contexts.set(files.join(), { options, context });
    return context;
  } catch (error) {
    throw new Error(`the client certificate ${client} can't be used: ${messageOf(error)}`);
  }
}
