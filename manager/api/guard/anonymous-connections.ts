import type { Socket } from 'node:net';
import { LIMITS } from './limits.ts';

interface Stranger {
  socket: Socket;
  address: string;
  deadline: NodeJS.Timeout;
}

/** It is the same for a connection and for the TLS socket around it. */
function endsOf({ remoteAddress, remotePort, localAddress }: Socket): string {
  return `${remoteAddress} ${remotePort} ${localAddress}`;
}

/**
 * The connections that have shown no credential yet. At a limit the oldest goes, and never the newcomer: an honest
 * client needs its place for one handshake, so nobody can keep it out by sitting in all of them, even from its address.
 */
export class AnonymousConnections {
  /** Oldest first, as are the sets. */
  private readonly all = new Map<string, Stranger>();
  private readonly byAddress = new Map<string, Set<string>>();

  add(socket: Socket): void {
    const [ends, address] = [endsOf(socket), socket.remoteAddress];
    if (address === undefined) return void socket.destroy();
    this.evict(ends);
    const neighbours = this.byAddress.get(address) ?? new Set();
    if (neighbours.size >= LIMITS.strangersPerAddress) this.evict(neighbours.values().next().value);
    else if (this.all.size >= LIMITS.strangers) this.evict(this.all.keys().next().value);
    this.all.set(ends, { socket, address, deadline: setTimeout(() => this.evict(ends), LIMITS.strangerMs).unref() });
    this.byAddress.set(address, neighbours.add(ends));
    socket.once('close', () => this.all.get(ends)?.socket === socket && this.forget(ends));
  }

  vouch(socket: Socket): void {
    this.forget(endsOf(socket));
  }

  private evict(ends = ''): void {
    this.forget(ends)?.destroy();
  }

  private forget(ends: string): Socket | undefined {
    const stranger = this.all.get(ends);
    if (!stranger) return undefined;
    const neighbours = this.byAddress.get(stranger.address);
    clearTimeout(stranger.deadline);
    this.all.delete(ends);
    if (neighbours?.delete(ends) && neighbours.size === 0) this.byAddress.delete(stranger.address);
    return stranger.socket;
  }
}
