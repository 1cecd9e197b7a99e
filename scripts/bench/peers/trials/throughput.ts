import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import type { Lab } from '../../../lab/lab.ts';
import { type Command, terminate } from '../../../process.ts';
import type { Bench } from '../bench.ts';
import { addressOf, type Running, type Site } from '../site.ts';
import { workersOf } from '../system.ts';
import { Berth } from '../systems/berth.ts';

const SECONDS = 1;
const BARE_DEVICE = 'bench-wg';
const BARE_PORT = 51820;

/** One end of a stream: a host, and a command that runs the machine's iperf3 in the right network namespace there. */
interface End {
  host: string;
  address: string;
  iperf: Command;
}

async function gigabits(lab: Lab, [from, to]: End[]): Promise<number> {
  if (!from || !to) throw new Error('its containers are all on one host');
  const server = lab.spawn(to.host, [...to.iperf, '--server', '--one-off', '--forceflush'], { stdio: 'pipe' });
  try {
    // It says first that it listens.
    await once(server.stdout ?? server, 'data', { signal: AbortSignal.timeout(10_000) });
    const client: Command = [...from.iperf, '--client', to.address, '--time', String(SECONDS), '--json'];
    const { end } = JSON.parse(await lab.output(from.host, client));
    return (end as { sum_received: { bits_per_second: number } }).sum_received.bits_per_second / 1e9;
  } finally {
    await terminate(server, 'SIGKILL');
  }
}

function endIn(running: Running): End {
  const iperf: Command = ['nsenter', '--target', String(running.info.State.Pid), '--net', 'iperf3'];
  return { host: running.host, address: addressOf(running), iperf };
}

/** A container on each worker. */
async function containerEnds(site: Site): Promise<End[]> {
  const workload = site.workload(2, { isConnected: true, avoidsManager: true });
  await site.deploy(workload);
  return [...new Map((await site.running(workload)).map((each) => [each.host, endIn(each)])).values()];
}

/** A tunnel between the workers themselves, of the kind that Berth uses: the kernel's, or else wireguard-go. */
async function bareTunnelEnds({ lab }: Site): Promise<End[]> {
  const ends: (End & { publicKey: string })[] = [];
  for (const [index, host] of workersOf(lab).entries()) {
    const key = await lab.output(host, ['wg', 'genkey']);
    await writeFile(lab.path(host, 'wg.key'), key, { mode: 0o600 });
    const publicKey = await lab.output(host, ['wg', 'pubkey'], { input: key });
    ends.push({ host, address: `10.99.0.${index + 1}`, iperf: ['iperf3'], publicKey });
  }
  for (const [index, { host, address }] of ends.entries()) {
    const peer = ends[1 - index];
    const script = `
      ip link add ${BARE_DEVICE} type wireguard || wireguard-go ${BARE_DEVICE} >/dev/null 2>&1
      cat "$1" | wg set ${BARE_DEVICE} listen-port ${BARE_PORT} private-key /dev/stdin \\
        peer ${peer?.publicKey} allowed-ips ${peer?.address} endpoint ${lab.address(peer?.host ?? '')}:${BARE_PORT}
      ip address add ${address}/24 dev ${BARE_DEVICE}
      ip link set ${BARE_DEVICE} mtu 1420 up`;
    await lab.output(host, ['sh', '-ec', script, 'sh', lab.path(host, 'wg.key')]);
  }
  return ends;
}

async function compare(bench: Bench, row: 'throughput' | 'encrypted', sites: Site[]): Promise<void> {
  const ends = new Map<Site, End[]>();
  await bench.together(sites, async (site) => {
    ends.set(site, await (site.name === 'docker' ? bareTunnelEnds(site) : containerEnds(site)));
  });
  await bench.inTurn(
    sites,
    () => 9,
    async (site) => bench.record(row, site, await gigabits(site.lab, ends.get(site) ?? [])),
  );
  await bench.clear();
}

function setEncryption(bench: Bench, setting: 'on' | 'off'): Promise<void> {
  return bench.together(bench.sites('berth'), async (site) => {
    if (site.system instanceof Berth) await site.system.restartManager(['--network-encryption', setting]);
    await site.ready();
  });
}

/** One TCP stream. Nomad has no network that spans hosts. */
export async function throughput(bench: Bench): Promise<void> {
  await compare(bench, 'encrypted', bench.sites('docker', 'berth'));
  for (const { lab } of bench.sites('docker'))
    for (const host of workersOf(lab)) await lab.run(host, ['ip', 'link', 'delete', BARE_DEVICE]);
  await setEncryption(bench, 'off');
  await compare(bench, 'throughput', bench.sites('berth', 'swarm'));
  await setEncryption(bench, 'on');
}
