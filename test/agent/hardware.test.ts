import { existsSync } from 'node:fs';
import { Writable } from 'node:stream';
import { expect, onTestFinished, test, vi } from 'vitest';
import { startAgent } from '../../agent/index.ts';
import { run } from '../../cli/program.ts';
import { startManager } from '../../manager/index.ts';
import { decodeToken } from '../../shared/api/token.ts';
import { ManagerClient } from '../../shared/client/client.ts';
import { VERSION } from '../../shared/util/version.ts';
import { untilPasses } from '../support/eventually.ts';
import { recordingLog } from './support/builders.ts';
import { tree } from './support/tree.ts';

/** This machine with a config file, one card and no engine. */
function machine(config) {
  const host = tree({
    '/agent.yaml': config,
    '/bin/nvidia-smi': {
      script: 'echo "0, GPU-0a0a, 16384, 580.1, 7.5, [N/A], None, 40, 70.00, 1590, 5001, 3, 16, [N/A], Tesla T4"',
    },
  });
  vi.stubEnv('DOCKER_HOST', `unix://${host.root}/absent.sock`);
  vi.stubEnv('BERTH_CONFIG', `${host.root}/agent.yaml`);
  vi.stubEnv('PATH', `${host.root}/bin:${process.env.PATH}`);
  onTestFinished(() => void vi.unstubAllEnvs());
  return host;
}

async function berth(...args) {
  const said = { stdout: '', stderr: '' };
  const into = (name) =>
    new Writable({
      write(chunk, _encoding, done) {
        said[name] += chunk;
        done();
      },
    });
  const code = await run(args, { stdout: into('stdout'), stderr: into('stderr') });
  return { code, ...said };
}

test('berth fingerprint describes the host with no cluster and no engine', async () => {
  machine('class: big\nlabels: {rack: 1}\nhost_volumes: {root: {path: /}, gone: {path: /no/such/folder}}');
  const { code, stdout, stderr } = await berth('fingerprint', '--json', '--reserved-cpus', '9999');
  expect(code).toBe(0);
  expect(JSON.parse(stdout)).toMatchObject({
    agentVersion: VERSION,
    class: 'big',
    labels: { rack: '1' },
    fingerprint: { cpus: 0, hostVolumes: { root: { path: '/' } }, engine: { reachable: false } },
  });
  expect(stderr).toContain('warning: host volume gone is not offered');
  expect((await berth('fingerprint')).stdout).toMatch(
    /^nvidia\/gpu\/Tesla T4 +GPU-0a0a +healthy +index=0, memory=16384MiB/m,
  );
});

test.each([['fingerprint'], ['agent'], ['up', '--listen', '127.0.0.1:0']])(
  'berth %s exits 2 on a bad config file, and makes nothing',
  async (...args) => {
    const { root } = machine('clas: big');
    const { code, stderr } = await berth(...args, '--data-dir', `${root}/data`);
    expect([code, existsSync(`${root}/data`)]).toEqual([2, false]);
    expect(stderr).toBe(`error: ${root}/agent.yaml:1:1: clas: unknown key; did you mean class?\n`);
  },
);

test("an edit of the config file and a failing nvidia-smi reach the manager, and the card isn't lost", async () => {
  const { root: dataDir, write } = machine('generic_resources: {ssd: 1}');
  const log = recordingLog();
  const manager = await startManager({ dataDir, listen: { host: '127.0.0.1', port: 0 }, advertise: [], log });
  onTestFinished(() => manager.stop());
  const client = new ManagerClient(decodeToken(manager.localToken));
  onTestFinished(() => client.close());
  const { token: join } = await client.call('POST', '/v1/tokens', { kind: 'agent' });
  const options = { config: `${dataDir}/agent.yaml`, probeSchedule: '* * * * * *' };
  const agent = await startAgent({ dataDir, join, name: 'n1', labels: {}, log, ...options });
  onTestFinished(() => agent.stop());
  const shows = (fingerprint) =>
    untilPasses(async () => expect(await client.call('GET', '/v1/nodes/n1')).toMatchObject({ fingerprint }));
  const devices = expect.arrayContaining([expect.objectContaining({ id: 'GPU-0a0a', healthy: true })]);
  await shows({ genericResources: { ssd: 1 }, devices });
  write({ '/agent.yaml': 'generic_resources: {ssd: 2}', '/bin/nvidia-smi': { script: 'exit 18' } });
  await shows({ genericResources: { ssd: 2 }, devices, unknown: expect.arrayContaining(['devices.nvidia']) });
});
