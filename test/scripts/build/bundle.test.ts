import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { copyFileSync, mkdtempSync, readFileSync, rmSync, symlinkSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import { buildBundle } from '../../../scripts/build/bundle.ts';
import { berth, isolate, scratch } from '../../cli/support.ts';
import { untilPasses } from '../../support/eventually.ts';

// What a daemon loads is most of its memory. Its agents are pointed at a socket where no engine listens.

const WITNESS = new URL('./witness.mjs', import.meta.url);
/** Each costs a megabyte or more, and is loaded by what needs it. */
const ON_DEMAND = [
  '@fastify/swagger',
  '@grpc/grpc-js',
  '@peculiar/x509',
  'ajv',
  'cron-parser',
  'etcd3',
  'node-cron',
  'prom-client',
  'protobufjs',
  're2js',
  'ssh2',
  'tar-stream',
  'yaml',
];
let folder: string;

beforeAll(async () => {
  const root = mkdtempSync(join(tmpdir(), 'berth-bundle-'));
  // As a checkout, from which a daemon runs in place.
  for (const file of ['package.json', 'tsconfig.json']) copyFileSync(file, join(root, file));
  symlinkSync(resolve('node_modules'), join(root, 'node_modules'));
  folder = join(root, 'dist/cli');
  await buildBundle(folder);
  return () => rmSync(root, { recursive: true });
}, 60_000);

/** Runs a daemon until it has said `text` and `meanwhile` is done. */
async function witness(text, args, meanwhile = async () => {}) {
  const file = join(scratch(), 'witness');
  const env = { ...process.env, WITNESS: file };
  const child = spawn(process.execPath, ['--import', WITNESS.href, join(folder, 'main.js'), ...args], { env });
  onTestFinished(() => void child.kill('SIGKILL'));
  let said = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (chunk) => (said += chunk));
  await untilPasses(() => expect(said).toContain(text));
  const outcome = await meanwhile();
  child.kill();
  await once(child, 'close');
  const lines = readFileSync(file, 'utf8').split('\n');
  const sourcesOf = (url) => JSON.parse(readFileSync(new URL(`${url}.map`), 'utf8')).sources;
  const sources = lines.flatMap((line) => (line.includes('/dist/cli/') ? sourcesOf(line) : [line]));
  return {
    outcome,
    sources,
    packages: [...new Set(sources.flatMap((path) => /.*node_modules\/((?:@[^/]+\/)?[^/]+)/.exec(path)?.[1] ?? []))],
    uses: lines.filter((line) => line.startsWith('uses ')),
  };
}

test('a daemon loads no costly library before it has a use for it, and the bundled ones keep their licences', async () => {
  isolate();
  vi.stubEnv('BERTH_CLUSTER_NETWORK', 'off');
  const up = ['up', '--listen', '127.0.0.1:0', '--name', 'nas'];
  const onDemand = ({ packages }) => packages.filter((name) => ON_DEMAND.includes(name));
  const first = await witness('Berth is up', up, async () => {
    const { token } = JSON.parse((await berth('token', 'agent', '--json')).stdout);
    return witness('connected to', ['agent', '--join', token, '--name', 'n1', '--data-dir', scratch()]);
  });
  const agent = first.outcome;
  expect(onDemand(first)).toEqual(['@peculiar/x509']);
  expect(first.uses.filter((use) => use !== 'uses Collator')).toEqual([]);
  expect(onDemand(await witness('Berth is up', up))).toEqual([]);

  expect(onDemand(agent)).toEqual([]);
  expect(agent.uses).toEqual([]);
  expect(agent.packages).toEqual(expect.arrayContaining(['dockerode', 'docker-modem', 'zod']));
  expect(agent.packages).not.toContain('fastify');
  expect(agent.sources.filter((path) => /zod.*locales\/(?!en|index)|\/manager\/(?!index)/.test(path))).toEqual([]);

  const notices = readFileSync(join(folder, 'NOTICES.txt'), 'utf8');
  for (const name of ['dockerode', 'docker-modem', 'pino', 'ws', 'zod']) expect(notices).toContain(`==== ${name} `);
  expect(notices).toContain('Apache License');
}, 120_000);

test('the probes answer, and an engine behind SSH is dialled, though their libraries are left out', async () => {
  isolate();
  const greetings = [];
  const server = createServer((socket) => socket.once('data', (chunk) => greetings.push(chunk) && socket.destroy()));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  // 127.0.0.1 as one number. The library joins the port and the host into what newer Nodes take only if it is digits.
  const env = { ...process.env, DOCKER_HOST: `ssh://nobody@2130706433:${server.address().port}`, SSH_AUTH_SOCK: '' };
  const args = [join(folder, 'main.js'), 'fingerprint', '--json'];
  const { stdout, stderr } = await promisify(execFile)(process.execPath, args, { env });
  expect(stderr).toBe('');
  expect(stdout).toContain('"cpu.model"');
  expect(String(greetings[0])).toMatch(/^SSH-2.0/);
}, 60_000);
