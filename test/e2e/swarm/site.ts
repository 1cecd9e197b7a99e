import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readFileSync, symlinkSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { text } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';
import { ROOT } from '../../../scripts/checkout.ts';
import { condaProgram } from '../../../scripts/conda.ts';
import { eventually } from '../../support/eventually.ts';
import { HUB, lab } from '../../support/lab.ts';

export const SOCKET = '/run/berth/swarm.sock';
export const SOCKET_BIND = `${SOCKET}:/var/run/docker.sock:ro`;
export const ON_MANAGER = { constraints: ['node.role == manager'] };
export const TRAEFIK = 'traefik:lab';
/** Traefik would ask its makers' servers for a newer version. */
export const QUIET_TRAEFIK = ['/traefik', '--global.checknewversion=false', '--global.sendanonymoususage=false'];

/** The socket on n1, as this process reaches it. */
export function socketOutside() {
  return `/proc/${readFileSync(lab.path('n1', 'holder'), 'utf8').trim()}/root${SOCKET}`;
}

/** `berth up` on n1, and agents on n2 and n3. */
export async function startSite(cluster) {
  cluster.build = ROOT;
  cluster.dir = mkdtempSync(join(lab.dir, 'cluster-'));
  const args = ['up', '--advertise', lab.address('n1'), '--node-timeout', '30s'];
  cluster.manager = cluster.daemon({ host: 'n1', name: 'manager', args });
  await eventually(() => cluster.manager.log.includes('Berth is up'), { timeoutMs: 90_000 });
  cluster.joinToken = await cluster.berth('token', 'agent');
  await Promise.all(['n2', 'n3'].map((host) => cluster.join(host)));
}

/** An image of the one program and its loader, with /var/run as the link that it is in real images. */
export async function importTraefik(host) {
  const program = await condaProgram('traefik');
  const root = mkdtempSync(lab.path(host, 'image-'));
  for (const folder of ['run', 'var']) mkdirSync(join(root, folder));
  symlinkSync('/run', join(root, 'var/run'));
  const script = `cp -L --parents /lib*/ld-linux*.so.* "$1"
    tar -c -C "$1" . -C "$2" traefik | docker import - "$3"
    rm -r "$1"`;
  await lab.output(host, ['sh', '-ec', script, 'sh', root, dirname(program), TRAEFIK], { timeoutMs: 100_000 });
}

export function traefikStack() {
  const command = [...QUIET_TRAEFIK, '--providers.swarm.exposedbydefault=false', '--entrypoints.web.address=:80'];
  const traefik = { image: TRAEFIK, pull_policy: 'never', command, ports: ['80:80'], networks: ['proxy'] };
  return {
    services: { traefik: { ...traefik, volumes: [SOCKET_BIND], deploy: { placement: ON_MANAGER } } },
    networks: { proxy: { external: true } },
  };
}

export function routeLabels(name, ...more) {
  return [
    'traefik.enable=true',
    `traefik.http.routers.${name}.rule=Host(\`${name}\`)`,
    `traefik.http.services.${name}.loadbalancer.server.port=80`,
    ...more,
  ];
}

const CLIENT = `
  const [address, path, ...hosts] = process.argv.slice(1);
  const counts = Object.fromEntries(hosts.map((host) => [host, {}]));
  const send = (host) => new Promise((resolve) => {
    const options = { host: address, path, headers: { host }, signal: AbortSignal.timeout(30000) };
    http.get(options, async (answer) => {
      const body = (await answer.toArray().catch(() => ['cut'])).join('').trim();
      resolve(answer.statusCode === 200 ? body : 'status ' + answer.statusCode);
    }).on('error', (error) => resolve(error.code));
  }).then((outcome) => (counts[host][outcome] = (counts[host][outcome] ?? 0) + 1));
  const sent = [];
  const timer = setInterval(() => sent.push(...hosts.map(send)) > 100000 && clearInterval(timer), 50);
  process.stdin.resume().on('end', async () => {
    clearInterval(timer);
    await Promise.all(sent);
    console.log(JSON.stringify(counts));
  });
  console.error('sending');`;

/** Sends each host name 20 requests a second, through n1. What it gives ends that, and counts the answers by their text, or else by what went wrong. */
export async function sendRequests(hosts, path = '/') {
  const client = lab.spawn(HUB, [process.execPath, '-e', CLIENT, lab.address('n1'), path, ...hosts]);
  onTestFinished(() => void client.kill());
  await once(client.stderr, 'data');
  return async () => {
    client.stdin.end();
    return JSON.parse(await text(client.stdout));
  };
}
