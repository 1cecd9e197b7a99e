import { spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { createCa, issueServerCert } from '../../../../manager/cluster/pki/certificates.ts';
import { Connections, inspectImage } from '../../../../manager/workers/registry/index.ts';
import { terminate } from '../../../../scripts/process.ts';
import { untilPasses } from '../../../support/eventually.ts';

export const digestOf = (body) => `sha256:${createHash('sha256').update(body).digest('hex')}`;

/** Connections for one test. Unless told otherwise, they resolve no name and ignore this machine's Docker settings. */
export function connectionsFor(settings = {}) {
  const resolve = (name) => Promise.reject(Object.assign(new Error(name), { code: 'ENOTFOUND' }));
  const connections = new Connections({ insecureRegistries: [], dockerFolder: '/nowhere', resolve, ...settings });
  onTestFinished(() => connections.close());
  return connections;
}

export function lookUp(image, options = {}) {
  return inspectImage(image, { connections: connectionsFor(), mirrors: [], timeoutMs: 20_000, ...options });
}

/** A server on loopback for one test. Gives its `host:port`. `tls` is its TLS options, or `true` for a CA that nobody trusts. */
export async function serve(handler, { tls = false, on = {} } = {}) {
  const server = tls
    ? createTlsServer(tls !== true ? tls : await issueServerCert(await createCa(), ['127.0.0.1']), handler)
    : createServer(handler);
  for (const [event, listener] of Object.entries(on)) server.on(event, listener);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  return `127.0.0.1:${server.address().port}`;
}

/** The real registry, on a loopback port that the kernel chooses. */
export async function startRegistry() {
  const folder = mkdtempSync(join(tmpdir(), 'berth-registry-'));
  const config = { version: '0.1', storage: { filesystem: { rootdirectory: folder } }, http: { addr: '127.0.0.1:0' } };
  writeFileSync(join(folder, 'config.yml'), JSON.stringify(config));
  const child = spawn('docker-registry', ['serve', join(folder, 'config.yml')], {
    stdio: ['ignore', 'ignore', 'pipe'],
  });
  await once(child, 'spawn');
  let log = '';
  child.stderr.on('data', (text) => {
    log += text;
  });
  const listening = /listening on (127\.0\.0\.1:\d+)/;
  await untilPasses(async () => expect(log).toMatch(listening));
  const host = listening.exec(log)[1];

  async function put(url, mediaType, value) {
    const body = JSON.stringify(value);
    const answer = await fetch(url(digestOf(body)), { method: 'PUT', headers: { 'content-type': mediaType }, body });
    expect(answer.status, await answer.text()).toBe(201);
    return { mediaType, digest: digestOf(body), size: body.length };
  }

  const pushManifest = (name, tag, mediaType, fields) =>
    put((digest) => `http://${host}/v2/${name}/manifests/${tag ?? digest}`, mediaType, {
      schemaVersion: 2,
      mediaType,
      ...fields,
    });

  async function pushImage(name, tag, types, platform) {
    const upload = await fetch(`http://${host}/v2/${name}/blobs/uploads/`, { method: 'POST' });
    const config = await put((digest) => `${upload.headers.get('location')}&digest=${digest}`, types.config, platform);
    return pushManifest(name, tag, types.manifest, { config, layers: [] });
  }

  async function stop() {
    await terminate(child, 'SIGKILL');
    rmSync(folder, { recursive: true });
  }

  return { host, pushImage, pushManifest, stop };
}
