import { once } from 'node:events';
import { request } from 'node:http';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';

export const AS_TRAEFIK = { 'user-agent': 'Traefik 3.7.0' };

export function filtered(path, filters) {
  return `${path}${path.includes('?') ? '&' : '?'}filters=${encodeURIComponent(JSON.stringify(filters))}`;
}

async function open(socketPath, path, method = 'GET', headers = {}) {
  const [response] = await once(request({ socketPath, path, method, headers, agent: false }).end(), 'response');
  return response;
}

/** One request to a socket that speaks Docker's API. */
export async function ask(socketPath, path, method = 'GET', sent = {}) {
  const response = await open(socketPath, path, method, sent);
  const { statusCode: status, headers } = response;
  const body = await text(response);
  const isJson =
    body !== '' && headers['content-type'] === 'application/json' && !(path.includes('/events') && status === 200);
  return { status, headers, body: isJson ? JSON.parse(body) : body };
}

/** A stream of events, which fills `events` until `ended`. */
export async function watch(socketPath, path = '/events', sent = {}) {
  const response = await open(socketPath, path, 'GET', sent);
  onTestFinished(() => void response.destroy());
  const events = [];
  const ended = new Promise((resolve) => response.on('close', resolve));
  createInterface({ input: response })
    .on('line', (line) => events.push(JSON.parse(line)))
    .on('error', () => {});
  return { status: response.statusCode, events, ended, close: () => response.destroy() };
}
