import { existsSync } from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { started } from '../../daemon.ts';
import { HUB, type Lab } from '../../lab/lab.ts';

const TIMEOUT_MS = 60_000;

export type Api = <Answer>(method: string, path: string, body?: object) => Promise<Answer>;

/** Calls a JSON API on a host of the lab, on a connection that stays open. With a `secret` it speaks TLS. */
export async function openApi(lab: Lab, host: string, port: number, secret?: string): Promise<Api> {
  const socketPath = lab.path(HUB, 'api.sock');
  const script = fileURLToPath(new URL('./relay.js', import.meta.url));
  const relay = lab.daemon(HUB, 'relay', [process.execPath, script, socketPath, lab.address(host), String(port)]);
  await started(relay, lab.path(HUB, 'relay.log'), async () => existsSync(socketPath));
  const { request, Agent } = secret ? https : http;
  // The socket is the lab's own, so there is nobody to mistake the manager for.
  const agent = new Agent({ keepAlive: true, rejectUnauthorized: false });
  return async (method, path, body) => {
    const headers = {
      ...(secret && { authorization: `Bearer ${secret}` }),
      ...(body && { 'content-type': 'application/json' }),
    };
    const options = { socketPath, agent, method, path, headers, signal: AbortSignal.timeout(TIMEOUT_MS) };
    const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
      request(options, resolve).on('error', reject).end(JSON.stringify(body));
    });
    const answer = await text(response);
    if (response.statusCode !== 200) throw new Error(`${method} ${path} gave ${response.statusCode}: ${answer}`);
    return JSON.parse(answer);
  };
}
