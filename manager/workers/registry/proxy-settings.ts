// The manager's proxy settings: its own environment variables, and for each that is unset, what Docker on the same
// machine uses. This file is loaded only when a look-up leaves loopback.

import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import Modem from 'docker-modem';
import { z } from 'zod';
import type { ProxySettings } from './proxy.ts';

const ENGINE_TIMEOUT_MS = 3000;
/** What the engine reports in place of a proxy's user and password. */
const MASKED_LOGIN = 'xxxxx:xxxxx@';

const Setting = z.string().optional();
const Info = z.object({ HttpProxy: Setting, HttpsProxy: Setting, NoProxy: Setting });
const DaemonConfig = z.object({
  proxies: z.object({ 'http-proxy': Setting, 'https-proxy': Setting, 'no-proxy': Setting }),
});

async function reportedByEngine(): Promise<ProxySettings> {
  const abortSignal = AbortSignal.timeout(ENGINE_TIMEOUT_MS);
  const call = { method: 'GET', path: '/info', statusCodes: { 200: true }, abortSignal };
  const answer = await new Promise((resolve, reject) =>
    new Modem().dial(call, (error, info) => (error ? reject(error) : resolve(info))),
  );
  const { HttpProxy, HttpsProxy, NoProxy } = Info.parse(answer);
  const [HTTP_PROXY, HTTPS_PROXY] = [HttpProxy, HttpsProxy].map((url) => url?.replace(MASKED_LOGIN, ''));
  return { HTTP_PROXY, HTTPS_PROXY, NO_PROXY: NoProxy };
}

/** Reads the proxies in daemon.json. Unlike the engine's report, the file has the password. */
async function inDaemonConfig(dockerFolder: string): Promise<ProxySettings> {
  const { proxies } = DaemonConfig.parse(JSON.parse(await readFile(join(dockerFolder, 'daemon.json'), 'utf8')));
  return { HTTP_PROXY: proxies['http-proxy'], HTTPS_PROXY: proxies['https-proxy'], NO_PROXY: proxies['no-proxy'] };
}

export async function readProxySettings(dockerFolder: string): Promise<ProxySettings> {
  // A manager's machine need not have Docker.
  const none = (): ProxySettings => ({});
  const [file, engine] = await Promise.all([inDaemonConfig(dockerFolder).catch(none), reportedByEngine().catch(none)]);
  const setting = (name: keyof ProxySettings): string | undefined =>
    process.env[name] || process.env[name.toLowerCase()] || file[name] || engine[name];
  return { HTTP_PROXY: setting('HTTP_PROXY'), HTTPS_PROXY: setting('HTTPS_PROXY'), NO_PROXY: setting('NO_PROXY') };
}
