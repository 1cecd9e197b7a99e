import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Writable } from 'node:stream';
import { onTestFinished, vi } from 'vitest';
import { Output } from '../../cli/output/output.ts';
import { run } from '../../cli/program.ts';
import { decodeToken } from '../../shared/api/token.ts';
import { ManagerClient } from '../../shared/client/client.ts';

export class Capture extends Writable {
  text = '';

  override _write(chunk, _encoding, done) {
    this.text += chunk;
    done();
  }
}

export function captured(terminal = {}) {
  const [stdout, stderr] = [Object.assign(new Capture(), terminal), new Capture()];
  return { stdout, stderr, output: new Output({ stdout, stderr }) };
}

export function scratch() {
  const folder = mkdtempSync(join(tmpdir(), 'berth-cli-'));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** A data directory of the test's own, and none of the settings and logins of whoever runs the tests. */
export function isolate() {
  const dataDir = scratch();
  for (const name of Object.keys(process.env)) if (/^(BERTH|COMPOSE)_/.test(name)) vi.stubEnv(name, undefined);
  vi.stubEnv('BERTH_DATA_DIR', dataDir);
  vi.stubEnv('BERTH_SWARM_API', 'off');
  vi.stubEnv('XDG_CONFIG_HOME', join(dataDir, 'config'));
  vi.stubEnv('XDG_CACHE_HOME', join(dataDir, 'cache'));
  vi.stubEnv('DOCKER_HOST', `unix://${dataDir}/no-engine.sock`);
  onTestFinished(() => void vi.unstubAllEnvs());
  return dataDir;
}

/** A real manager with no nodes, for all the tests of a file. */
export async function sharedManager() {
  const { startManager } = await import('../../manager/index.ts');
  const dataDir = mkdtempSync(join(tmpdir(), 'berth-cli-'));
  const log = { debug() {}, info() {}, warn() {}, error() {} };
  const listen = { host: '127.0.0.1', port: 0 };
  const manager = await startManager({ dataDir, listen, advertise: [], lookUpImages: false, log });
  const client = new ManagerClient(decodeToken(manager.localToken));
  const stop = async () => {
    client.close();
    await manager.stop();
    rmSync(dataDir, { recursive: true });
  };
  return { dataDir, call: client.call.bind(client), stop };
}

export function start(...args) {
  const [stdout, stderr] = [new Capture(), new Capture()];
  const done = run(args, { stdout, stderr }).then((code) => ({ code, stdout: stdout.text, stderr: stderr.text }));
  return { stdout, stderr, done };
}

export const berth = (...args) => start(...args).done;

export const service = (name, fields = {}) => ({
  name,
  verdict: 'working',
  desired: 2,
  running: 0,
  message: null,
  failingTaskId: null,
  ...fields,
});

export const progress = (verdict, services = [], warnings = []) => ({ verdict, services, warnings });
