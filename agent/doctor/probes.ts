// The doctor's probes of the cluster network. Nothing listens on the probe port, so a refusal proves that a packet
// arrived.
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { TaskProbes } from '../../shared/protocol/doctor.ts';
import { hasCode } from '../../shared/util/fs.ts';
import type { DockerClient } from '../docker/client.ts';
import { gatewayOf, PROBE_PORT } from '../hooks/network/layout.ts';
import { run, unlessRefused } from '../util/programs.ts';

const IP_UDP_HEADER_BYTES = 28;
const TRIES = 3;
/** After the first few, the kernel sends only one "port unreachable" a second to each address. */
const UDP_WAIT_MS = 1000;

async function arrives(from: string, to: string, bytes: number): Promise<boolean> {
  const socket = createSocket('udp4');
  try {
    await once(socket.bind(0, from), 'listening');
    socket.connect(PROBE_PORT, to);
    await once(socket, 'connect');
    const refused = new Promise<boolean>((resolve) =>
      socket.on('error', (error) => resolve(hasCode(error, 'ECONNREFUSED'))),
    );
    for (let attempt = 0; attempt < TRIES; attempt++) {
      socket.send(Buffer.alloc(bytes));
      const verdict = await Promise.race([refused, sleep(UDP_WAIT_MS)]);
      if (verdict !== undefined) return verdict;
    }
    return false;
  } catch {
    // The node has no such address or route yet.
    return false;
  } finally {
    socket.close();
  }
}

/** Which sizes of packet get from this node's gateway address on the cluster network to a peer's. */
export async function probePath(subnet: string, peerSubnet: string, mtu: number): Promise<'all' | 'small' | 'none'> {
  const [from, to] = [gatewayOf(subnet), gatewayOf(peerSubnet)];
  const [small, full] = await Promise.all([arrives(from, to, 1), arrives(from, to, mtu - IP_UDP_HEADER_BYTES)]);
  if (full) return 'all';
  return small ? 'small' : 'none';
}

/** Time for TCP to send its first packet three times. */
const TCP_WAIT_MS = 4000;

/**
 * Tries a TCP connection to each address in its arguments. It is a separate program because Node can't open a socket in
 * another network namespace.
 */
const CONNECT_SCRIPT = `
const reaches = (host) => new Promise((resolve) => {
  require('node:net').connect({ host, port: ${PROBE_PORT}, timeout: ${TCP_WAIT_MS} })
    .on('connect', () => resolve(true))
    .on('timeout', () => resolve(false))
    .on('error', ({ code }) => resolve(code === 'ECONNREFUSED'));
});
Promise.all(process.argv.slice(1).map(reaches)).then((answers) => {
  process.stdout.write(JSON.stringify(answers), () => process.exit());
});`;

/**
 * Which of the addresses can be reached from a container, or with no container from the host. Null if the container's
 * network namespace can't be entered.
 */
export async function probeTasks(
  docker: () => DockerClient,
  { containerId, addresses }: TaskProbes[number],
): Promise<boolean[] | null> {
  const args = ['-e', CONNECT_SCRIPT, ...addresses];
  if (containerId === undefined) return JSON.parse(await run(process.execPath, args));
  const namespace = (await docker().inspectContainer(containerId))?.NetworkSettings.SandboxKey;
  if (!namespace) return null;
  const answers = await run('nsenter', [`--net=${namespace}`, process.execPath, ...args]).catch(unlessRefused);
  return answers === undefined ? null : JSON.parse(answers);
}
