import { once } from 'node:events';
import { Agent, request } from 'node:https';
import { connect as connectTcp } from 'node:net';
import { text } from 'node:stream/consumers';
import { connect, createSecureContext } from 'node:tls';
import { onTestFinished } from 'vitest';
import { WebSocket } from 'ws';
import { parseAddress } from '../../../shared/util/address.ts';

// A session that TLS 1.2 resumes needs no key exchange, which would be most of the time of a flood.
const secureContext = createSecureContext({ maxVersion: 'TLSv1.2' });

export const bearer = (secret) => (secret === undefined ? {} : { authorization: `Bearer ${secret}` });

export function head(line, secret, headers = {}) {
  const lines = Object.entries({ host: 'manager', ...bearer(secret), ...headers }).map((pair) => pair.join(': '));
  return `${line} HTTP/1.1\r\n${lines.join('\r\n')}\r\n\r\n`;
}

export const jsonOf = (bytes) => ({ 'content-type': 'application/json', 'content-length': bytes });

/** Ways to talk to a test's own manager that Berth's client would not allow. All end with the test. */
export function wireTo(address) {
  const options = { ...parseAddress(address), rejectUnauthorized: false, secureContext };
  const pool = new Agent({ keepAlive: true, maxSockets: 100 });
  const sockets = new Set();
  const hangUp = () => {
    pool.destroy();
    for (const socket of sockets) socket.destroy();
  };
  onTestFinished(hangUp);
  const kept = (socket) => {
    sockets.add(socket.on('error', () => {}));
    return Object.assign(socket, { gone: new Promise((resolve) => socket.once('close', resolve)) });
  };

  let session: Buffer | undefined;
  const secure = () => kept(connect({ ...options, session }).once('session', (next) => (session = next)));

  /** Resolves with the answer's head. */
  const open = (secret, method, path, body = undefined, more = {}) =>
    new Promise((resolve, reject) => {
      const type = Buffer.isBuffer(body) ? 'application/octet-stream' : 'application/json';
      const headers = { ...bearer(secret), ...(body !== undefined && { 'content-type': type }) };
      request({ ...options, agent: pool, method, path, headers, ...more }, resolve)
        .on('error', reject)
        .end(typeof body === 'string' || Buffer.isBuffer(body) ? body : JSON.stringify(body));
    });

  return {
    open,
    hangUp,
    async ask(...args) {
      const response = await open(...args);
      return { status: response.statusCode, headers: response.headers, text: await text(response) };
    },
    /** Says nothing, not even TLS's hello. */
    async mute(localAddress = '127.0.0.1') {
      const socket = kept(connectTcp({ ...options, localAddress }));
      await once(socket.resume(), 'connect');
      return socket;
    },
    /** Sends this, and reads nothing until it is resumed. */
    async say(bytes) {
      const socket = secure();
      await once(socket, 'secureConnect');
      socket.write(bytes);
      return socket;
    },
    /** Resolves with the socket, or with the status that refused it. */
    socket: (secret, path) =>
      new Promise((resolve, reject) => {
        const ws = new WebSocket(`ws://manager${path}`, { headers: bearer(secret), createConnection: secure });
        const messages = [];
        ws.on('message', (data) => messages.push(JSON.parse(data))).on('error', reject);
        ws.on('unexpected-response', (_, response) => resolve({ status: response.resume().statusCode }));
        const gone = new Promise((closed) => ws.on('close', closed));
        ws.on('open', () => resolve({ status: 101, ws, messages, gone, send: (it) => ws.send(JSON.stringify(it)) }));
      }),
  };
}

/** The first bytes that come on a socket, which then goes back to reading nothing. */
export async function firstBytes(socket) {
  await once(socket, 'readable');
  return String(socket.read() ?? '');
}

/** Keeps a played agent from counting as silent in a slow run. Unlike a heartbeat, this message gets no answer. */
export function keepHeard(agent) {
  const timer = setInterval(() => agent.send({ type: 'network-applied', sequence: 0 }), 200);
  onTestFinished(() => clearInterval(timer));
}
