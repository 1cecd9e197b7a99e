import { once } from 'node:events';
import { type Command, terminate } from '../../../process.ts';
import type { Bench } from '../bench.ts';
import { addressOf, type Running, type Site } from '../site.ts';

const SECONDS = 1;

/** The machine's iperf3, in a container's network. The image has none. */
function iperfIn({ info }: Running, ...args: string[]): Command {
  return ['nsenter', '--target', String(info.State.Pid), '--net', 'iperf3', ...args];
}

async function gigabits({ lab }: Site, from: Running, to: Running): Promise<number> {
  const server = lab.spawn(to.host, iperfIn(to, '--server', '--one-off', '--forceflush'), { stdio: 'pipe' });
  try {
    // It says first that it listens.
    await once(server.stdout ?? server, 'data', { signal: AbortSignal.timeout(10_000) });
    const client = iperfIn(from, '--client', addressOf(to), '--time', String(SECONDS), '--json');
    const { end } = JSON.parse(await lab.output(from.host, client));
    return (end as { sum_received: { bits_per_second: number } }).sum_received.bits_per_second / 1e9;
  } finally {
    await terminate(server, 'SIGKILL');
  }
}

/** One TCP stream. Docker alone and Nomad have no network that spans hosts. */
export async function throughput(bench: Bench): Promise<void> {
  const sites = bench.sites('berth', 'swarm');
  const running = new Map<Site, Running[]>();
  await bench.together(sites, async (site) => {
    const workload = site.workload(site.lab.hosts.length, { isConnected: true });
    await site.deploy(workload);
    running.set(site, await site.running(workload));
  });
  const step = async (site: Site): Promise<void> => {
    const [from, ...others] = running.get(site) ?? [];
    const to = others.find(({ host }) => host !== from?.host);
    if (!from || !to) throw new Error('its containers are all on one host');
    bench.record('throughput', site, await gigabits(site, from, to));
  };
  await bench.inTurn(sites, () => 9, step);
}
