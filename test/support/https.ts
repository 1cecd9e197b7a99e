import { once } from 'node:events';
import { get } from 'node:https';
import { text } from 'node:stream/consumers';

/** A GET as any HTTPS client makes it. It checks the certificate only if it is given a `ca`. */
export async function fetchFrom(manager, path, { token = undefined, ...tls } = {}) {
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  const options = { headers, agent: false, rejectUnauthorized: 'ca' in tls, ...tls };
  const [response] = await once(get(`https://${manager.addresses[0]}${path}`, options), 'response');
  return { status: response.statusCode, type: response.headers['content-type'], text: await text(response) };
}
