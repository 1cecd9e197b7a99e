import type { Credential } from '../../shared/api/token.ts';

export interface TransportListener {
  message(text: string): void;
  /**
   * Bytes have arrived. On a slow network, a large message shows that the manager is alive long before it is complete.
   */
  heard(): void;
  closed(cause: string): void;
}

/** An open, authenticated connection to a manager. */
export interface Wire {
  /** The entry in the list of managers that was dialled. */
  address: string;
  localAddress: string;
  listen(listener: TransportListener): void;
  send(text: string): void;
  /**
   * Resolves once all that was sent has left this process, or the transport has closed. Omit it if sends never queue.
   */
  drained?(): Promise<void>;
  /** Sends whatever is queued and then closes, within a second. */
  end(): Promise<void>;
  destroy(): void;
}

/** A manager of this cluster answered with an HTTP error instead of opening a WebSocket. */
export class HandshakeRefused extends Error {
  readonly address: string;
  readonly status: number;

  constructor(address: string, status: number) {
    super(`the manager at ${address} answered HTTP ${status}`);
    this.address = address;
    this.status = status;
  }
}

/**
 * Opens a transport, and rejects soon after the signal is aborted. The signal has no effect once the transport is open.
 * `reached` is called when the manager's host has accepted the TCP connection, and only the manager has yet to answer.
 */
export type Dial = (credential: Credential, signal: AbortSignal, reached?: () => void) => Promise<Wire>;
