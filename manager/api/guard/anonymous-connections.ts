import type { Socket } from 'node:net';
import { LIMITS } from './limits.ts';

interface Entry {
  socket: Socket;
  address: string;
  deadline: NodeJS.Timeout;
}

/** A key that is the same for a TCP connection and for the TLS socket around it. */
function endsOf({ remoteAddress, remotePort, localAddress }: Socket): string {
  return `${remoteAddress} ${remotePort} ${localAddress}`;
}

/**
 * Bounds the connections that have shown no credential yet. At a limit the oldest is closed, never the new one. An
 * honest client needs only one handshake, so an attacker can't keep it out by holding connections open, even from its
 * address.
 */
export class AnonymousConnections {
  /** Oldest first, as is each set in `byAddress`. */
  private readonly all = new Map<string, Entry>();
  private readonly byAddress = new Map<string, Set<string>>();

  add(socket: Socket): void {
    const [ends, address] = [endsOf(socket), socket.remoteAddress];
    if (address === undefined) return void socket.destroy();
    this.evict(ends);
    const ofAddress = this.byAddress.get(address) ?? new Set();
    if (ofAddress.size >= LIMITS.anonymousPerAddress) this.evict(ofAddress.values().next().value);
    else if (this.all.size >= LIMITS.anonymousConnections) this.evict(this.all.keys().next().value);
    this.all.set(ends, { socket, address, deadline: setTimeout(() => this.evict(ends), LIMITS.anonymousMs).unref() });
    this.byAddress.set(address, ofAddress.add(ends));
    socket.once('close', () => this.all.get(ends)?.socket === socket && this.forget(ends));
  }

  noteAuthenticated(socket: Socket): void {
    this.forget(endsOf(socket));
  }

  private evict(ends = ''): void {
    this.forget(ends)?.destroy();
  }

  private forget(ends: string): Socket | undefined {
    const entry = this.all.get(ends);
    if (!entry) return undefined;
    const ofAddress = this.byAddress.get(entry.address);
    clearTimeout(entry.deadline);
    this.all.delete(ends);
    if (ofAddress?.delete(ends) && ofAddress.size === 0) this.byAddress.delete(entry.address);
    return entry.socket;
  }
}
