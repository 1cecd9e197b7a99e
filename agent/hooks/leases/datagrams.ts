// Renews a lease between two nodes, with one UDP datagram each way. A lease's id is known only to its two nodes and the
// managers. The answer repeats the request's random number, so that a late answer can't pass for a new one.
import { randomUUID } from 'node:crypto';
import { createSocket, type Socket } from 'node:dgram';
import { once } from 'node:events';
import { LEASE_MS, LEASE_PORT } from '../../../shared/model/lease.ts';
import type { TaskLease } from '../../../shared/model/task.ts';

export async function askStandby({ id, address, from }: TaskLease, isRunning: boolean): Promise<boolean> {
  const [socket, nonce] = [createSocket('udp4'), randomUUID()];
  const signal = AbortSignal.timeout(LEASE_MS / 2);
  try {
    await once(socket.bind(0, from), 'listening');
    socket.send(`${id} ${nonce} ${isRunning ? 'running' : 'stopped'}`, LEASE_PORT, address);
    const [answer] = await once(socket, 'message', { signal });
    return String(answer) === nonce;
  } finally {
    socket.on('error', () => undefined).close();
  }
}

/** Answers the requests for which `renews` is true. Gives the function that stops listening. */
export async function answerRenewals(renews: (id: string, isRunning: boolean) => boolean): Promise<() => void> {
  const socket: Socket = createSocket('udp4', (request, { port, address }) => {
    const [id = '', nonce = '', state] = String(request).split(' ');
    if (renews(id, state === 'running')) socket.send(nonce, port, address, () => undefined);
  });
  await once(socket.bind(LEASE_PORT), 'listening');
  socket.on('error', () => undefined);
  return () => socket.close();
}
